"""Timing ops, passes and their peers."""
