"""From the names in a series' labels to workloads."""

import re
from typing import NamedTuple

from kindred.model.outside import outside_key
from kindred.model.snapshot import Snapshot
from kindred.sources.kubernetes.dependencies.names import Names

# What controllers append to a pod's name: a template hash or a CronJob's time and five random
# characters, or only the latter, or a StatefulSet's ordinal. Random parts have no vowels.
_RANDOM = "[bcdfghjklmnpqrstvwxz0-9]"
_POD_NAMES = tuple(
    re.compile(f"(.+){suffix}")
    for suffix in (f"-{_RANDOM}{{6,10}}-{_RANDOM}{{5}}", f"-{_RANDOM}{{5}}", "-[0-9]+")
)
_REPLICA_SET = re.compile(f"(.+)-{_RANDOM}{{6,10}}")


class End(NamedTuple):
    """One end of a call. Any field may be empty."""

    namespace: str = ""
    # A workload, a Service or an app label.
    name: str = ""
    pod: str = ""
    # The name that was called, where the mesh knows nothing of what is behind it.
    host: str = ""


class Owners:
    def __init__(self, snapshot: Snapshot, names: Names) -> None:
        self._workloads, self._names = snapshot.workloads, names
        self.pods = {pod.key: pod for pod in snapshot.pods.values()}
        self._known: dict[End, tuple[str, ...]] = {}

    def of_pod(self, namespace: str, name: str) -> str | None:
        """The workload of a pod, even of one that is gone."""
        if pod := self.pods.get(f"{namespace}/{name}"):
            return pod.workload
        for pattern in _POD_NAMES:
            found = pattern.fullmatch(name)
            if found and f"{namespace}/{found[1]}" in self._workloads:
                return f"{namespace}/{found[1]}"
        return None

    def of(self, end: End) -> tuple[str, ...]:
        if end not in self._known:
            self._known[end] = self._find(end)
        return self._known[end]

    def _find(self, end: End) -> tuple[str, ...]:
        if end.pod and (owner := self.of_pod(end.namespace, end.pod)):
            return (owner,)
        if end.host:
            found = self._names.resolve(end.host, as_host=True, hint=False).workloads
            return found or (() if ".svc" in end.host else (outside_key(end.host),))
        if not end.name:
            return ()
        # Spelt out, so that a name never matches its namesake in another namespace.
        name = f"{end.namespace}/{end.name}" if end.namespace else end.name
        found = self._names.resolve(name, hint=False).workloads
        if not any(key in self._workloads and self._workloads[key].replicas for key in found):
            found = self._names.resolve(name, as_host=True, hint=False).workloads
        if found:
            return found
        # Those that do not know Argo Rollouts give the name of the ReplicaSet.
        if (replica_set := _REPLICA_SET.fullmatch(name)) and replica_set[1] in self._workloads:
            return (replica_set[1],)
        # Most meshes give the pod's own name when they know of no owner.
        namespace, _, name = name.rpartition("/")
        return (owner,) if (owner := self.of_pod(namespace, name)) else ()
