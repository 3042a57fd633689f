"""Carries moves out on a real cluster."""
