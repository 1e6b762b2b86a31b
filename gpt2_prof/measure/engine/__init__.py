"""Child processes, and the scheduling and recording of the steps that run in them."""
