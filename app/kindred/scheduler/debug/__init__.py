"""The state of the service as plain data. Nothing here changes it."""
