"""Further optimizations for a report to propose, each bounded by arithmetic on measured times."""
