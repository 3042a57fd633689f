"""Amounts that pods request and nodes offer."""

from typing import Literal, TypeAlias

from frozendict import frozendict

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
# Before a CSI driver's name: how many of its volumes a node can attach.
ATTACHMENTS = "attachments of "
GIB = 1 << 30

# By Kubernetes resource name. CPU is in millicores, everything else in whole units or bytes.
Resources: TypeAlias = frozendict[str, int]

ResourceClass: TypeAlias = Literal["cpu", "memory", "network", "storage"]
CLASSES: tuple[ResourceClass, ...] = ("cpu", "memory", "network", "storage")
