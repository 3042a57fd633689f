"""The mutating webhook that gives the new pods of labelled namespaces to Kindred."""
