"""`gpt2prof bench`: which cases to measure, measuring them, and their tables."""
