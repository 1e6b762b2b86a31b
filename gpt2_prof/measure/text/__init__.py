"""Running a variant on real text: continuing a prompt, and measuring perplexity."""
