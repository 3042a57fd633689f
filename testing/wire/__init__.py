"""A cluster whose pods are real processes, with the real kube-proxy on each node."""
