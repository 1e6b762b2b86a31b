"""`gpt2prof bench`: which cases to measure, and their tables. The measuring itself is in measure/."""
