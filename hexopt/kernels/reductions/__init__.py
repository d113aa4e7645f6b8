"""The schedules in which a team of threads reduces a row or a column."""
