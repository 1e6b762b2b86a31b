"""From a run's tables to typed findings with their evidence. The report puts them into words."""
