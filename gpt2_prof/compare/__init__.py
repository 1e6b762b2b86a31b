"""Setting two runs or variants side by side, and merging teammates' runs."""
