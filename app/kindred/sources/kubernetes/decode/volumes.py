"""Which nodes a pod's bound volumes can be reached from."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

from msgspec import Raw, Struct, field, json

from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL
from kindred.model.selectors import Requirement, Selector
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.specs import node_terms

_T = TypeVar("_T")


class Volume(Struct, frozen=True):
    # Any one must match. Empty when every node can reach it.
    terms: tuple[Selector, ...]
    # Its data lies on one node.
    local: bool


class _Affinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _Spec(wire.Wire):
    node_affinity: _Affinity = field(default_factory=_Affinity)
    local: wire.Wire | None = None
    host_path: wire.Wire | None = None
    volume_name: str = ""


class _VolumeOrClaim(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_claim(raw: bytes | Raw) -> tuple[str, str | None]:
    claim = json.decode(raw, type=_VolumeOrClaim)
    return claim.metadata.key, claim.spec.volume_name or None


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
        self._volume_of: dict[str, str] = {}
        self._claims_on: dict[str, set[str]] = {}
        self._claims_of: dict[Hashable, tuple[str, ...]] = {}
        self._users_of: dict[str, set[Hashable]] = {}

    def terms(self, claims: Iterable[str]) -> tuple[tuple[Selector, ...], ...]:
        return tuple(dict.fromkeys(each.terms for each in self._behind(claims) if each.terms))

    def any_local(self, claims: Iterable[str]) -> bool:
        return any(each.local for each in self._behind(claims))

    def set_user(self, user: Hashable, claims: tuple[str, ...]) -> None:
        for claim in self._claims_of.pop(user, ()):
            _unlink(self._users_of, claim, user)
        for claim in claims:
            self._claims_of[user] = claims
            self._users_of.setdefault(claim, set()).add(user)

    def set_claim(self, claim: str, volume: str | None) -> list[Hashable]:
        """Returns the users that this affects."""
        _unlink(self._claims_on, self._volume_of.pop(claim, ""), claim)
        if volume:
            self._volume_of[claim] = volume
            self._claims_on.setdefault(volume, set()).add(claim)
        return list(self._users_of.get(claim, ()))

    def set_volume(self, name: str, volume: Volume | None) -> list[Hashable]:
        """Returns the users that this affects."""
        self._volumes.pop(name, None)
        if volume:
            self._volumes[name] = volume
        claims = self._claims_on.get(name, ())
        return [user for claim in claims for user in self._users_of.get(claim, ())]

    def _behind(self, claims: Iterable[str]) -> list[Volume]:
        found = (self._volumes.get(self._volume_of.get(claim, "")) for claim in claims)
        return [volume for volume in found if volume]


def _unlink(index: dict[str, set[_T]], key: str, member: _T) -> None:
    members = index.get(key, set())
    members.discard(member)
    if not members:
        index.pop(key, None)
