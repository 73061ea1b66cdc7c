"""Statistics of the values under regions, in memory that does not grow with the pixels."""
