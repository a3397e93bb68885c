"""Every decision about a run. Nothing here writes, or knows the Kubernetes client."""
