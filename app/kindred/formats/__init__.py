"""Text, YAML and durations as users write them. Each has its one reader here."""
