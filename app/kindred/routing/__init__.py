"""Keeps each Service at the nearest routing that overloads no endpoint. Only `live` does I/O."""
