"""Trying mechanical repairs on copies of a run's sources, and writing patches for those that help."""
