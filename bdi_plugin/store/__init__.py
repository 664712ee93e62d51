"""The store: the database of runs and their feedback."""
