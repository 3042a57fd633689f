"""Which scheduler a workload's next pod gets, where a namespace's label decides that."""

from collections.abc import Mapping

from msgspec.structs import replace

from kindred.model.claiming import DEFAULT_SCHEDULER, Claiming
from kindred.model.pod import PodSpec
from kindred.model.selectors import Labels
from kindred.model.workload import Workload
from kindred.sources.kubernetes.decode.owners import Template
from kindred.sources.kubernetes.decode.specs import changed
from kindred.sources.kubernetes.namesakes import UNOWNED


class Schedulers:
    def __init__(self, claiming: Claiming | None, namespaces: Mapping[str, Labels]) -> None:
        """`namespaces` is live."""
        self._claiming, self._namespaces = claiming, namespaces
        # In any other, pods that name Kindred unasked owe that to somebody else's webhook.
        self._ever_labelled: set[str] = set()

    def namespace_changed(self, name: str, old: Labels | None, new: Labels | None) -> bool:
        """Whether its workloads must be assigned again."""
        if self._claiming is None:
            return False
        before, after = (self._claiming.covers(name, labels or {}) for labels in (old, new))
        if after:
            self._ever_labelled.add(name)
        elif new is None:
            self._ever_labelled.discard(name)
        return before != after

    def assigned(self, workload: Workload, template: Template | None) -> Workload:
        """Its running pods tell only what the label was when they were made."""
        claiming, spec, namespace = self._claiming, workload.spec, workload.namespace
        if (
            claiming is None
            or namespace not in self._ever_labelled
            or workload.kind in UNOWNED
            or spec.scheduler not in (DEFAULT_SCHEDULER, claiming.scheduler)
        ):
            return workload
        # An operator's pods have no template, and are taken to name no scheduler.
        written = template.spec.scheduler_name if template else ""
        if claiming.claims(
            namespace=namespace,
            namespace_labels=self._namespaces[namespace],
            labels=spec.labels,
            scheduler=written,
            node=template.spec.node_name if template else "",
            owners=(workload.kind,),
        ):
            return replace(workload, spec=changed(spec, scheduler=claiming.scheduler), claimed=True)
        labelled = claiming.covers(namespace, self._namespaces[namespace])
        if labelled or not template or written not in ("", DEFAULT_SCHEDULER):
            return workload
        return replace(workload, spec=changed(spec, scheduler=DEFAULT_SCHEDULER), claimed=False)


def under_next_scheduler(spec: PodSpec, workload: Workload) -> PodSpec:
    """Makes a running pod like its siblings, whichever scheduler each was placed by."""
    if workload.claimed is None or spec.scheduler == workload.spec.scheduler:
        return spec
    return changed(spec, scheduler=workload.spec.scheduler)
