"""A team's repository: its settings, its variants and the assignment's rules."""
