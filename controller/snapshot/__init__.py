"""A cluster as a file: what is saved of it, and a planner's source that reads it back."""
