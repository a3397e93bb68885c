"""What the results mean for each node, and for the run."""
