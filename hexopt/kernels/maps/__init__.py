"""The schedules in which each thread computes its results alone."""
