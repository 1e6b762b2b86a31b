"""From a run's tables to typed findings, each with its evidence. Nothing here needs torch or a GPU."""
