"""What users give as files: manifests, traffic and prices."""
