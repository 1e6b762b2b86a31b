"""Questions that a TA may ask at a demo. One is asked only where the code or the run gives its answer."""
