"""A seeded soak of Kindred under churn and faults. See docs/benchmarks.md."""
