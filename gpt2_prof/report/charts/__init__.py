"""Each function here returns a chart with its caption and its numbers, or None if the run lacks the data."""
