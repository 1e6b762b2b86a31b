"""The run folder, which separates measuring from analysis. Nothing here needs torch or a GPU."""
