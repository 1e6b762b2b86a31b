"""Everything that happens on the GPU, and the pipeline that orders it."""
