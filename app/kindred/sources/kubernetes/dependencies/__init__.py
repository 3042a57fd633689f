"""Which workload calls which, as declared or as inferred from their configuration."""
