"""A real Prometheus, and the series that real exporters give it."""
