"""One process that plays the kubelet and the node-side drivers of every simulated node."""
