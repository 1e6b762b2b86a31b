"""NVIDIA's tools: finding them, and building a variant into a library."""
