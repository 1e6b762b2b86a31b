"""One module for each file format that the blocks can be set in."""
