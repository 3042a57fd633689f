"""Completes pods, workloads and nodes with what storage and devices say."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.node import Node
from kindred.model.pod import Pod, PodSpec
from kindred.sources.kubernetes.claims.devices import DEVICE_KINDS, Devices
from kindred.sources.kubernetes.claims.needs import Needs, Readers
from kindred.sources.kubernetes.claims.storage import STORAGE_KINDS, Storage
from kindred.sources.kubernetes.decode.limits import MAX_VOLUMES
from kindred.sources.kubernetes.decode.owners import Owner
from kindred.sources.kubernetes.decode.pods import PodRecord

CLAIM_KINDS = (*STORAGE_KINDS, *DEVICE_KINDS)


class Claims:
    """The arguments are live. After a change, `readers` says what must be asked again."""

    def __init__(
        self,
        stored: Mapping[str, Mapping[str, Any]],
        listed: Collection[str],
        pods: Mapping[str, Pod],
    ) -> None:
        def node_of(user: Hashable) -> str:
            return pods[user].node if isinstance(user, str) and user in pods else ""

        self.readers = Readers()
        self._storage = Storage(stored, listed, self.readers, node_of)
        self._devices = Devices(stored, listed, self.readers, pods.get)

    def changed(self, kind: str, key: str, old: Any, new: Any) -> None:
        (self._storage if kind in STORAGE_KINDS else self._devices).changed(kind, key, old, new)

    def pod_changed(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        self._devices.pod_changed(uid)
        for pod in (old, new):
            if pod and pod.node and (pod.spec.holds or pod.spec.shared_volumes):
                self.readers.stale_nodes.add(pod.node)

    def forget(self, user: Hashable) -> None:
        if user in self.readers:
            self.readers.record(user, ())

    def completed(self, old: Node | None, new: Node | None) -> Node | None:
        """The new node, offering its attachments, free volumes and devices too."""
        self._storage.node_changed(old, new)
        if either := new or old:
            self._devices.node_changed(either.name, new)
        if new and (more := self._storage.offered_by(new) | self._devices.offered_by(new)):
            return replace(new, allocatable=frozendict({**new.allocatable, **more}))
        return new

    def of_pod(self, record: PodRecord) -> Needs:
        needs, shape = Needs(), record.shape
        namespace = shape.spec.namespace
        own = {f"{namespace}/{record.name}-{name}": claim for name, claim in shape.ephemeral}
        for key in dict.fromkeys(record.claims):
            if key in own and not self._storage.has(key):
                self._storage.mount_new(needs, own[key], like=key)
            else:
                self._storage.mount(needs, key, record.uid)
        for ref in shape.device_claims:
            self._devices.claim(needs, ref, namespace, record.uid, by_all=False)
        self.readers.record(record.uid, needs.topics)
        return needs

    def next_spec(self, user: Hashable, owner: Owner | None, spec: PodSpec) -> PodSpec:
        """Adds the claims of the owner's template to the spec of its next pod."""
        needs = Needs()
        if owner and (template := owner.template):
            for key in dict.fromkeys(template.claims):
                self._storage.mount(needs, key, user, by_all=True)
            for _, claim in template.ephemeral:
                self._storage.mount_new(needs, claim)
            for key, claim in owner.last_claims[:MAX_VOLUMES]:
                self._storage.mount_new(needs, claim, like=key)
            for ref in template.spec.resource_claims[:MAX_VOLUMES]:
                self._devices.claim(needs, ref, owner.namespace, user, by_all=True)
            if template.ephemeral:
                needs.topics.add(("StorageClass", ""))
        self.readers.record(user, needs.topics)
        return needs.added_to(spec) if needs.topics else spec
