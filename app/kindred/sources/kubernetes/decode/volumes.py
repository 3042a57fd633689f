"""Which nodes a pod's bound volumes can be reached from, and which keep it where it is."""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import TypeVar

from msgspec import Raw, Struct, field, json

from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL
from kindred.model.selectors import Requirement, Selector
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.pinning import LOCAL_DATA
from kindred.sources.kubernetes.decode.specs import node_terms

_T = TypeVar("_T")


class Volume(Struct, frozen=True):
    # Any one must match. Empty when every node can reach it.
    terms: tuple[Selector, ...]
    # Its data lies on one node.
    local: bool


class Claim(Struct, frozen=True):
    # Empty until it is bound.
    volume: str
    # Only one node at a time may mount it.
    one_node: bool
    deleting: bool


class _Affinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _Spec(wire.Wire):
    node_affinity: _Affinity = field(default_factory=_Affinity)
    local: wire.Wire | None = None
    host_path: wire.Wire | None = None
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class _VolumeOrClaim(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_claim(raw: bytes | Raw) -> tuple[str, Claim]:
    claim = json.decode(raw, type=_VolumeOrClaim)
    meta, spec = claim.metadata, claim.spec
    one_node = not {"ReadWriteMany", "ReadOnlyMany"} & set(spec.access_modes)
    return meta.key, Claim(spec.volume_name, one_node, meta.deletion_timestamp is not None)


def decode_volume(raw: bytes | Raw) -> tuple[str, Volume | None]:
    volume = json.decode(raw, type=_VolumeOrClaim)
    spec, labels = volume.spec, volume.metadata.labels
    terms = node_terms(spec.node_affinity.required)
    # Older volumes give their zones in a label, joined by two underscores.
    zonal = tuple(
        Requirement(key, "In", tuple(labels[key].split("__")))
        for key in (ZONE_LABEL, REGION_LABEL)
        if key in labels
    )
    terms = terms or ((zonal,) if zonal else ())
    local = bool(spec.local or spec.host_path) or (
        len(terms) == 1
        and any(
            r.key == HOSTNAME_LABEL and r.operator == "In" and len(r.values) == 1 for r in terms[0]
        )
    )
    return volume.metadata.name, Volume(terms, local) if terms or local else None


class Volumes:
    """Follows claims to volumes, and knows who is affected when either changes."""

    def __init__(self) -> None:
        self._volumes: dict[str, Volume] = {}
        self._claims: dict[str, Claim] = {}
        self._claims_on: dict[str, set[str]] = {}
        self._claims_of: dict[Hashable, tuple[str, ...]] = {}
        self._users_of: dict[str, set[Hashable]] = {}

    def terms(self, claims: Iterable[str]) -> tuple[tuple[Selector, ...], ...]:
        return tuple(dict.fromkeys(each.terms for each in self._behind(claims) if each.terms))

    def pin(self, claims: Iterable[str]) -> str:
        """Why a pod with these claims could not start again elsewhere, or the empty string."""
        for key in claims:
            claim, name = self._claims.get(key), key.partition("/")[2]
            if claim is None or not claim.volume:
                return f"the claim {name} is unknown or not bound"
            if claim.deleting:
                return f"the claim {name} is being deleted"
            if any(volume.local for volume in self._behind([key])):
                return f"{LOCAL_DATA} in the claim {name}"
            if claim.one_node and len(self._few_pods(key)) > 1:
                return f"it shares the ReadWriteOnce claim {name}"
        return ""

    def set_user(self, user: Hashable, claims: tuple[str, ...]) -> list[Hashable]:
        """A pod is given by its UID. Returns the other pods that begin or cease to share."""
        before = self._claims_of.pop(user, ())
        for claim in before:
            _unlink(self._users_of, claim, user)
        for claim in claims:
            self._claims_of[user] = claims
            self._users_of.setdefault(claim, set()).add(user)
        others = ({*self._few_pods(claim)} - {user} for claim in {*before} ^ {*claims})
        return [pods.pop() for pods in others if len(pods) == 1]

    def set_claim(self, key: str, claim: Claim | None) -> list[Hashable]:
        """Returns the users that this affects."""
        if old := self._claims.pop(key, None):
            _unlink(self._claims_on, old.volume, key)
        if claim:
            self._claims[key] = claim
            self._claims_on.setdefault(claim.volume, set()).add(key)
        return list(self._users_of.get(key, ()))

    def set_volume(self, name: str, volume: Volume | None) -> list[Hashable]:
        """Returns the users that this affects."""
        self._volumes.pop(name, None)
        if volume:
            self._volumes[name] = volume
        claims = self._claims_on.get(name, ())
        return [user for claim in claims for user in self._users_of.get(claim, ())]

    def _behind(self, claims: Iterable[str]) -> list[Volume]:
        names = (self._claims[key].volume for key in claims if key in self._claims)
        return [self._volumes[name] for name in names if name in self._volumes]

    def _few_pods(self, claim: str) -> list[Hashable]:
        return list(islice((u for u in self._users_of.get(claim, ()) if isinstance(u, str)), 3))


def _unlink(index: dict[str, set[_T]], key: str, member: _T) -> None:
    members = index.get(key, set())
    members.discard(member)
    if not members:
        index.pop(key, None)
