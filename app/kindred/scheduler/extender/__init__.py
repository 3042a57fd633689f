"""What the extender verbs decide, apart from how it is written on the wire."""
