"""The schedules of the operators that are no function of an index. Importing one registers it."""
