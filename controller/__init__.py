"""The reconciler: `plan` decides, `kube` talks to the API server, the rest joins them."""
