"""The check of the times and speedups that the team writes against those that the run measured."""
