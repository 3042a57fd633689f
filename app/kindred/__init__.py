"""Kindred: a Kubernetes scheduler extender that puts services that talk together.

The commands, labels, routes and metrics are the public interface. Python modules are internal,
except for the names that a page under docs/ lists.
"""

__all__ = ["__version__"]
__version__ = "0.2.0"
