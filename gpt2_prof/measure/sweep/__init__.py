"""`gpt2prof sweep`: building, verifying and timing each configuration of a variant."""
