"""Each design in words, lines of source and drawings."""
