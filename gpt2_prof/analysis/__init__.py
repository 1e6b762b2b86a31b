"""From a run's tables to profiles, floors, comparisons and stacks."""
