"""Counts the devices in ResourceSlices as resources of their nodes, one for each DeviceClass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.placement import rules
from kindred.sources.kubernetes.claims.needs import Needs, Readers
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.devices import (
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    Slice,
)

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
# Before its name, the extended resource that every class has.
_IMPLICIT = "deviceclass.resource.kubernetes.io/"
# Where the slices are filed that name no single node.
_NETWORK = ""


class Devices:
    def __init__(
        self,
        stored: Mapping[str, Mapping[str, Any]],
        listed: Collection[str],
        readers: Readers,
        pod_of: Callable[[str], Pod | None],
    ) -> None:
        self._stored, self._listed, self._readers, self._pod_of = stored, listed, readers, pod_of
        self._classes: Mapping[str, DeviceClass] = stored["DeviceClass"]
        self._pools: defaultdict[tuple[str, str], dict[str, Slice]] = defaultdict(dict)
        # How many slices of each pool a node has.
        self._pools_of: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        # The claims that each device is allocated to, and those that each pod holds.
        self._taken: defaultdict[DeviceId, set[str]] = defaultdict(set)
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        # By pool and class: the names of the devices that it selects.
        self._selected: defaultdict[tuple[str, str], dict[str, set[str]]] = defaultdict(dict)
        # The class behind each extended resource that is named by one.
        self._named: dict[str, str] = {}
        # The nodes that have slices, and a device plugin for one of those resources too.
        self._mixed: set[str] = set()

    def changed(self, kind: str, key: str, old: Any, new: Any) -> None:
        self._readers.changed((kind, key))
        if kind == "DeviceClass":
            # Of classes with one name the newest counts, and then the first by its own name.
            by_name = sorted(self._classes, reverse=True)
            ranked = sorted(by_name, key=lambda name: self._classes[name].created)
            self._named = {self._classes[name].extended_resource: name for name in ranked}
            self._named.pop("", None)
            for selected in self._selected.values():
                selected.pop(key, None)
            self._readers.all_changed()
            self._outdate(self._pools)
        for each, present in ((old, False), (new, True)):
            if isinstance(each, Slice):
                self._file(key, each, present)
            elif isinstance(each, DeviceClaim):
                _link(self._taken, each.devices, key, present)
                _link(self._held, each.holders, key, present)
                self._outdate({device[:2] for device in each.devices})

    def pod_changed(self, uid: str) -> None:
        for key in self._held.get(uid, ()):
            self._outdate({device[:2] for device in self._stored["ResourceClaim"][key].devices})

    def node_changed(self, name: str, node: Node | None) -> None:
        before = bool(self._mixed)
        if node and name in self._pools_of and any(map(node.allocatable.get, self._named)):
            self._mixed.add(name)
        else:
            self._mixed.discard(name)
        if bool(self._mixed) != before:
            self._readers.all_changed()

    def offered_by(self, node: Node) -> dict[str, int]:
        """What is free, plus what the pods that already have their devices count for here.

        So devices that were taken in another way, or by another name, are never offered again.
        """
        if not self._pools_of:
            return {}
        pools = {*self._pools_of.get(node.name, ()), *self._pools_of.get(_NETWORK, ())}
        free: Counter[str] = Counter()
        holders: set[str] = set()
        for pool in pools:
            for name in self._classes:
                free[name] += self._free(pool, name, node)
            for device in (d for each in self._pools[pool].values() for d in each.devices):
                for key in self._taken.get(device.id, ()):
                    holders.update(self._stored["ResourceClaim"][key].holders)
        offered = {_IMPLICIT + name: count for name, count in free.items()}
        # Where a device plugin offers the resource, the scheduler leaves it to that.
        offered |= {r: free[name] for r, name in self._named.items() if not node.allocatable.get(r)}
        for pod in filter(None, map(self._pod_of, holders)):
            if pod.node == node.name or (not pod.node and node.name in self._pools_of):
                for name, count in rules.demands(pod.spec).items():
                    if name in offered:
                        offered[name] += count
        return {name: count for name, count in offered.items() if count}

    def claim(
        self, needs: Needs, ref: wire.DeviceClaim, namespace: str, user: Hashable, *, by_all: bool
    ) -> None:
        """`by_all` says that all the pods of a template have the same `ref`."""
        name = ref.resource_claim_name or ref.resource_claim_template_name
        kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
        needs.topics.add(topic := (kind, f"{namespace}/{name}"))
        claim: DeviceClaim | None = self._stored[kind].get(topic[1])
        if claim is None:
            if kind in self._listed:
                needs.blocked = f"its {kind} {name} does not exist"
            return
        if claim.terms is not None:
            needs.terms.append(claim.terms)
            return
        # Pods that share a claim need its devices once, which a count for each cannot say.
        if ref.resource_claim_name and (by_all or self._readers.is_shared(topic, user)):
            return
        if "ResourceSlice" in self._listed or self._pools:
            for name, count in claim.wanted.items():
                needs.holds[_IMPLICIT + name] += count
                # They are the extended resource's devices too, unless that counts a plugin's.
                for resource in (r for r, behind in self._named.items() if behind == name):
                    if not self._mixed:
                        needs.holds[resource] += count

    def _free(self, pool: tuple[str, str], name: str, node: Node) -> int:
        newest = max(each.generation for each in self._pools[pool].values())
        slices = [each for each in self._pools[pool].values() if each.generation == newest]
        if len(slices) < slices[0].slices_in_pool:
            return 0
        devices = [device for each in slices for device in each.devices]
        if (selected := self._selected[pool].get(name)) is None:
            selects = self._classes[name].selects
            selected = self._selected[pool][name] = {d.id[2] for d in devices if selects(d)}
        left = Counter({key: n for each in slices for key, n in each.counters.items()})
        for device in devices:
            if device.id in self._taken:
                left.subtract(device.consumes)
        count = 0
        for device in _reached(slices, node):
            usable = device.id[2] in selected and not (device.tainted or device.id in self._taken)
            if usable and all(left[key] >= n for key, n in device.consumes.items()):
                left.subtract(device.consumes)
                count += 1
        return count

    def _file(self, key: str, each: Slice, present: bool) -> None:
        pool, pools = each.pool, self._pools_of[each.node]
        self._selected.pop(pool, None)
        if present:
            self._pools[pool][key] = each
        self._outdate([pool])
        pools[pool] += 1 if present else -1
        if not present:
            del self._pools[pool][key]
            if not pools[pool]:
                del pools[pool]
            if not pools:
                del self._pools_of[each.node]
            if not self._pools[pool]:
                del self._pools[pool]
        if len(self._stored["ResourceSlice"]) <= 1 and "ResourceSlice" not in self._listed:
            self._readers.all_changed()

    def _outdate(self, pools: Iterable[tuple[str, str]]) -> None:
        nodes = {each.node for pool in pools for each in self._pools.get(pool, {}).values()}
        self._readers.stale_nodes.update(self._stored["Node"] if _NETWORK in nodes else nodes)


def _reached(slices: Iterable[Slice], node: Node) -> Iterator[Device]:
    for each in slices:
        if each.node in (node.name, _NETWORK):
            yield from (d for d in each.devices if not d.terms or rules.any_term(d.terms, node))


def _link(index: defaultdict[Any, set[str]], under: Iterable[Any], key: str, present: bool) -> None:
    for each in under:
        if present:
            index[each].add(key)
        else:
            index[each].discard(key)
            if not index[each]:
                del index[each]
