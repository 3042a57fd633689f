"""What agents cost: on a node, and in Kindred."""
