"""A cluster's life: scalings, releases and replaced nodes, for real or simulated."""
