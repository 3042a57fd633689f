"""Chooses which pods a ReplicaSet deletes when it is scaled down."""
