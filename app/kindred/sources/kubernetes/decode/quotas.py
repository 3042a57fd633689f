"""Decodes ResourceQuotas."""

from collections.abc import Mapping

from frozendict import frozendict
from msgspec import Raw, field, json

from kindred.model.quota import Quota
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.model.selectors import Operator, Requirement
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.quantity import Quantity, parse_all, to_resources

_SHORT_FOR_REQUESTS = (CPU, MEMORY, "ephemeral-storage")


class _Scope(wire.Wire):
    scope_name: str
    operator: Operator = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(wire.Wire):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(wire.Wire):
    hard: dict[str, Quantity] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _Quota(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_quota(raw: bytes | Raw) -> tuple[str, Quota | None]:
    """Its status is left out: the pods themselves say what is used, and never lag behind."""
    decoded = json.decode(raw, type=_Quota)
    spec = decoded.spec
    hard = quota_amounts(spec.hard, "spec.hard")
    scopes = (*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions)
    selector = tuple(Requirement(each.scope_name, each.operator, each.values) for each in scopes)
    quota = Quota(decoded.metadata.name, frozendict(hard), selector) if hard else None
    return decoded.metadata.key, quota


def quota_amounts(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """What pods use up, by full name and in the model's units."""
    found: dict[str, int] = {}
    for written, amount in parse_all(quantities, field).items():
        if name := _spelt_out(written):
            resource = name.partition(".")[2] or name
            limit = to_resources({resource: amount})[resource]
            found[name] = min(limit, found.get(name, limit))
    return found


def _spelt_out(name: str) -> str:
    """Empty for what pods do not use up, such as `services`."""
    if name in (PODS, "count/pods"):
        return PODS
    if name in _SHORT_FOR_REQUESTS or name.startswith("hugepages-"):
        return f"requests.{name}"
    if name.startswith("limits."):
        return name if name.removeprefix("limits.") in _SHORT_FOR_REQUESTS else ""
    return name if name.startswith("requests.") and name != "requests.storage" else ""
