"""Follows claims to nodes, as the scheduler's four volume plugins do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

from kindred.model.node import HOSTNAME_LABEL, Node
from kindred.model.pod import EVERYWHERE, NODE_NAME_FIELD, SharedVolume
from kindred.model.resources import ATTACHMENTS
from kindred.model.selectors import NOTHING, Requirement, Selector, Terms, matches
from kindred.sources.kubernetes.claims.needs import MOUNT, Needs, Readers
from kindred.sources.kubernetes.decode.pinning import LOCAL_DATA
from kindred.sources.kubernetes.decode.specs import sole_use
from kindred.sources.kubernetes.decode.volumes import (
    Attachment,
    Capacity,
    Claim,
    Offer,
    StorageClass,
    Volume,
)

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
STORAGE_KINDS = (
    *(CLAIM, VOLUME, "StorageClass", "VolumeAttachment"),
    *("CSINode", "CSIDriver", "CSIStorageCapacity"),
)
# Before a class's name, the resource that counts the unclaimed volumes on a node's own disks.
_FREE_VOLUMES = "free volumes of "


class Storage:
    """An object that is missing blocks a pod only if its kind is `listed`, and so known whole."""

    def __init__(
        self,
        stored: Mapping[str, Mapping[str, Any]],
        listed: Collection[str],
        readers: Readers,
        node_of: Callable[[Hashable], str],
    ) -> None:
        self._stored, self._listed, self._readers, self._node_of = stored, listed, readers, node_of
        self._claims: Mapping[str, Claim] = stored[CLAIM]
        self._volumes: Mapping[str, Volume] = stored[VOLUME]
        self._classes: Mapping[str, StorageClass] = stored["StorageClass"]
        # Each by its object's key, under its class, its hostname or its node.
        self._on_offer: defaultdict[str, dict[str, Volume]] = defaultdict(dict)
        self._on_host: defaultdict[str, dict[str, Offer]] = defaultdict(dict)
        self._capacities: defaultdict[str, dict[str, Capacity]] = defaultdict(dict)
        self._attached: defaultdict[str, dict[str, Attachment]] = defaultdict(dict)
        # For the few nodes whose hostname is not their name.
        self._named: dict[str, str] = {}

    def changed(self, kind: str, key: str, old: Any, new: Any) -> None:
        readers = self._readers
        if kind in ("StorageClass", "CSIDriver"):
            readers.all_changed()
        elif kind == "CSINode":
            readers.stale_nodes.add(key)
        elif kind == CLAIM:
            readers.changed((MOUNT, key))
        readers.changed((kind, key))
        for each, present in ((old, False), (new, True)):
            if isinstance(each, Volume) and (offer := each.offer):
                _index(self._on_offer, offer.storage_class, key, each if present else None)
                readers.changed(("supply", offer.storage_class))
                if each.host and not offer.reserved_for:
                    _index(self._on_host, each.host, key, offer if present else None)
                    readers.stale_nodes.add(self._named.get(each.host, each.host))
            elif isinstance(each, Capacity):
                _index(self._capacities, each.storage_class, key, each if present else None)
                readers.changed(("supply", each.storage_class))
            elif isinstance(each, Attachment):
                _index(self._attached, each.node, key, each if present else None)
                readers.stale_nodes.add(each.node)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old:
            self._named.pop(old.labels.get(HOSTNAME_LABEL, ""), None)
        if new and (host := new.labels.get(HOSTNAME_LABEL, new.name)) != new.name:
            self._named[host] = new.name

    def offered_by(self, node: Node) -> dict[str, int]:
        offered = dict(self._stored["CSINode"].get(node.name, {}))
        for each in self._attached.get(node.name, {}).values():
            # A volume keeps its place until it is detached, after its last pod has gone.
            users = self._readers.of((VOLUME, each.volume))
            if offered.get(name := ATTACHMENTS + each.driver):
                offered[name] -= node.name not in map(self._node_of, users)
        offers = self._on_host.get(node.labels.get(HOSTNAME_LABEL, ""), {}).values()
        return offered | Counter(_FREE_VOLUMES + offer.storage_class for offer in offers)

    def mount(self, needs: Needs, key: str, user: Hashable, *, by_all: bool = False) -> None:
        """Adds a claim that is named: by one pod, or `by_all` the pods of a template."""
        needs.topics.add((MOUNT, key))
        name = key.partition("/")[2]
        needs.pin = needs.pin or self._pin(key, user)
        if (claim := self._claims.get(key)) is None:
            if CLAIM in self._listed:
                needs.blocked = f"its claim {name} does not exist"
            return
        if claim.terminating:
            needs.blocked = f"its claim {name} is being deleted"
        driver = self._reach(needs, key, claim)
        # Only a volume that others use too is named, or no two replicas would be alike.
        if by_all or self._readers.is_shared((MOUNT, key), user):
            if alone := "ReadWriteOncePod" in claim.access_modes:
                needs.rules.append(sole_use(key, EVERYWHERE))
            if driver or alone:
                needs.shared.append(SharedVolume(key, driver and ATTACHMENTS + driver))
        elif driver:
            needs.holds[ATTACHMENTS + driver] += 1

    def mount_new(self, needs: Needs, template: Claim, like: str = "") -> None:
        """Adds a claim that each pod has of its own, `like` the one of that key if there is one."""
        if like:
            needs.topics.add((CLAIM, like))
        claim = self._claims.get(like, template)
        if claim.volume or claim.selected_node:
            # Where that one lies says nothing of the others.
            apart = Needs()
            driver = self._reach(apart, like, claim)
            needs.topics |= apart.topics
        else:
            driver = self._reach(needs, like, template)
        if driver:
            needs.holds[ATTACHMENTS + driver] += 1

    def has(self, key: str) -> bool:
        return key in self._claims

    def _pin(self, key: str, user: Hashable) -> str:
        claim, name = self._claims.get(key), key.partition("/")[2]
        if claim is None or not claim.volume:
            return f"the claim {name} is unknown or not bound"
        if claim.terminating:
            return f"the claim {name} is being deleted"
        if (volume := self._volumes.get(claim.volume)) and volume.local:
            return f"{LOCAL_DATA} in the claim {name}"
        one_node = not claim.access_modes & {"ReadWriteMany", "ReadOnlyMany"}
        if one_node and self._readers.has_other_pods((MOUNT, key), user):
            return f"it shares the ReadWriteOnce claim {name}"
        return ""

    def _reach(self, needs: Needs, key: str, claim: Claim) -> str:
        """Adds where the claim can be used. Returns the driver that attaches it, if known."""
        name = self._default_class() if claim.storage_class is None else claim.storage_class
        found = self._classes.get(name)
        if claim.volume:
            needs.topics.add((VOLUME, claim.volume))
            if volume := self._volumes.get(claim.volume):
                needs.terms += (volume.terms, *volume.zones)
                return volume.driver
            if VOLUME in self._listed:
                needs.blocked = f"its volume {claim.volume} does not exist"
        elif found and found.waits_for_pod:
            self._bind_late(needs, key, claim, name, found)
        elif claim.exists and "StorageClass" in self._listed:
            needs.blocked = f"its claim {key.partition('/')[2]} is not bound"
        elif found:
            needs.terms.append(found.terms)
        return found.driver if found else ""

    def _bind_late(
        self, needs: Needs, key: str, claim: Claim, name: str, found: StorageClass
    ) -> None:
        """A node will do if it reaches a volume that is on offer, or can have one provisioned."""
        needs.topics.add(("supply", name))
        made: Terms = (found.terms or ((),)) if found.driver else ()
        if found.driver in self._stored["CSIDriver"]:
            capacities = self._capacities.get(name, {}).values()
            if capacities or "CSIStorageCapacity" in self._listed:
                enough = _merged(c.nodes for c in capacities if c.largest >= claim.size)
                made = tuple(one + other for one in made for other in enough)
        if claim.selected_node:
            only = (Requirement(NODE_NAME_FIELD, "In", (claim.selected_node,)),)
            needs.terms.append(tuple(only + term for term in made) or (NOTHING,))
            return
        on_offer = self._on_offer.get(name, {}).values()
        if not (found.driver or on_offer or VOLUME in self._listed):
            return
        suited = [each for each in on_offer if each.offer and _suits(each.offer, key, claim)]
        reserved = [each for each in suited if each.offer and each.offer.reserved_for]
        suited = reserved or suited
        terms = _merged([*made, *(term for each in suited for term in each.terms or ((),))])
        if () not in terms:
            needs.terms.append(terms or (NOTHING,))
        if suited and not (made or reserved) and all(each.host for each in suited):
            needs.holds[_FREE_VOLUMES + name] += 1

    def _default_class(self) -> str:
        since = {name: each.default_since for name, each in sorted(self._classes.items())}
        return max(filter(since.get, since), key=lambda name: since[name] or "", default="")


def _suits(offer: Offer, key: str, claim: Claim) -> bool:
    if offer.size < claim.size or offer.form != claim.form:
        return False
    if offer.reserved_for:
        return offer.reserved_for == key
    return claim.access_modes <= offer.access_modes and matches(claim.selector, offer.labels)


def _merged(terms: Iterable[Selector]) -> Terms:
    """The same nodes, with one term for all those that only list values of one label."""
    values: defaultdict[str, set[str]] = defaultdict(set)
    others = set()
    for term in terms:
        if len(term) == 1 and term[0].operator == "In":
            values[term[0].key].update(term[0].values)
        else:
            others.add(term)
    listed = ((Requirement(k, "In", tuple(sorted(v))),) for k, v in sorted(values.items()))
    return *listed, *sorted(others, key=repr)


def _index(index: defaultdict[str, dict[str, Any]], under: str, key: str, value: object) -> None:
    if value is not None:
        index[under][key] = value
        return
    del index[under][key]
    if not index[under]:
        del index[under]
