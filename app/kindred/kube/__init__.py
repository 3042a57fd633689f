"""A client for the Kubernetes API. It knows nothing of what Kindred keeps of a cluster."""
