"""Gives each workload its autoscaler, and the replicas that it may reach."""

from msgspec.structs import replace

from kindred.model.workload import Workload
from kindred.sources.kubernetes.decode.autoscalers import Scaler
from kindred.sources.kubernetes.decode.few import FewPerScope
from kindred.sources.kubernetes.namesakes import RANK


class Scalers:
    def __init__(self) -> None:
        # By the `namespace/name` that they scale.
        self._by_target = FewPerScope[Scaler]("autoscalers")

    def changed(self, kind: str, key: str, old: Scaler | None, new: Scaler | None) -> set[str]:
        """Returns the `namespace/name` of each workload that this may change."""
        if old and not (new and new.autoscaler.target == old.autoscaler.target):
            self._by_target.set(old.autoscaler.target, f"{kind} {key}", None)
        if new:
            self._by_target.set(new.autoscaler.target, f"{kind} {key}", new)
        return {each.autoscaler.target for each in (old, new) if each}

    def scaled(self, workload: Workload, *, from_manifest: bool) -> Workload:
        """An autoscaler has yet to act on a manifest, which may well leave `replicas` out."""
        found = [
            each
            for each in self._by_target.of(f"{workload.namespace}/{workload.name}").values()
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
