"""May it run, and where? Reads the cluster through a Survey."""
