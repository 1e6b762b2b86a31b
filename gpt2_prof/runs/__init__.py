"""The run folder, which parts measuring from analysis. Nothing here needs torch or a GPU."""
