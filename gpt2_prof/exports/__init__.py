"""Readers for what nsys, ncu and compute-sanitizer write. They never change the file that they read."""
