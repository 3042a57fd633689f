"""What a pod's volumes and devices ask of a node, and what each node has of them."""
