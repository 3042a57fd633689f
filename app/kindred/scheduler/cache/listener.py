"""How other parts hear of changes in the cache."""

from collections.abc import Collection, Sequence

from kindred.model.graph import Notice
from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.sources.kubernetes.decode.deletion_cost import DeletionCost


class CacheListener:
    """Called under the cache's lock, after the change. Be brief, and change nothing in the cache.

    `old` is None for something new, and `new` for something gone.
    """

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        """An assumed pod is on its node. `resized` says that its workload's size changed."""

    def pod_leaving(self, pod: Pod) -> None:
        """Before the change: the watch shows it gone, and the ledger still has it."""

    def pod_bound(self, pod: Pod) -> None:
        """The watch shows it on a node for the first time."""

    def deletion_cost_changed(self, pod: Pod, cost: DeletionCost) -> None: ...

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None: ...

    def quota_resized(self, keys: Collection[str]) -> None:
        """A ResourceQuota now admits another number of these workloads' replicas."""

    def nodes_changed(self) -> None: ...

    def namespaces_changed(self) -> None: ...

    def graph_outdated(self) -> None:
        """A Service or a declaration changed. The graph is rebuilt later."""

    def graph_rebuilt(self, keys: Collection[str] | None, notices: Sequence[Notice]) -> None:
        """`keys` are the ends of the new edges, or None if no edge changed."""

    def resynced(self) -> None:
        """The cache was rebuilt after a fault, so any earlier call may have been missed."""
