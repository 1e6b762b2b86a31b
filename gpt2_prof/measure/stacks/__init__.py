"""Choosing and building the stacks of overlays that a run adds by itself."""
