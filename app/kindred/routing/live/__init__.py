"""Follows a cluster's Services, and sets their routing."""
