"""One file for each idea. Every file here is found without being listed."""
