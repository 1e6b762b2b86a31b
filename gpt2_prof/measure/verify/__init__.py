"""Checking a variant's results against the reference, and running it under compute-sanitizer."""
