"""Gives each workload its autoscaler, and the replicas that it may reach."""

from collections import defaultdict

from msgspec.structs import replace

from kindred.model.workload import Workload
from kindred.sources.kubernetes.decode.autoscalers import Scaler
from kindred.sources.kubernetes.namesakes import RANK


class Scalers:
    def __init__(self) -> None:
        # By the `namespace/name` that they scale, and then by their own kind and key.
        self._by_target: defaultdict[str, dict[tuple[str, str], Scaler]] = defaultdict(dict)

    def changed(self, kind: str, key: str, old: Scaler | None, new: Scaler | None) -> set[str]:
        """Returns the `namespace/name` of each workload that this may change."""
        if old:
            del self._by_target[old.autoscaler.target][kind, key]
            if not self._by_target[old.autoscaler.target]:
                del self._by_target[old.autoscaler.target]
        if new:
            self._by_target[new.autoscaler.target][kind, key] = new
        return {each.autoscaler.target for each in (old, new) if each}

    def scaled(self, workload: Workload, *, from_manifest: bool) -> Workload:
        """An autoscaler has yet to act on a manifest, which may well leave `replicas` out."""
        found = [
            each
            for each in self._by_target.get(f"{workload.namespace}/{workload.name}", {}).values()
            # An operator passes the scale of its resource on to a workload of that name.
            if each.target_kind == workload.kind or each.target_kind not in RANK
        ]
        if not found:
            return workload
        scaler = min(found, key=lambda each: (each.autoscaler.max_replicas, each.autoscaler.name))
        workload = replace(workload, autoscaler=scaler.autoscaler)
        if not (workload.replicas or scaler.from_zero):
            return workload
        replicas, most = workload.replicas, scaler.autoscaler.max_replicas
        if from_manifest:
            replicas = max(replicas, scaler.min_replicas)
            replicas = min(replicas, most) if most or scaler.from_zero else replicas
        return replace(workload, replicas=replicas, max_replicas=most)
