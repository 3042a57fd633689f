"""From the names that people and meshes use to workloads."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property, lru_cache
from ipaddress import ip_address
from itertools import chain
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import NEAREST_FIRST, Edge, Service
from kindred.model.outside import is_outside, outside_key
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode.declarations import quoted
from kindred.sources.kubernetes.decode.pods import APP_LABELS
from kindred.sources.kubernetes.dependencies.selection import MAX_TARGETS, TOO_WIDE

_T = TypeVar("_T")

# With more names than this, a misspelt one is looked for in its own namespace alone.
_FEW_NAMES = 2000


class Resolution(Struct, frozen=True):
    # Several when a Service or an app label covers several. Empty when `problem` says why.
    workloads: tuple[str, ...] = ()
    # Such as `'cart' is in several namespaces: write a/cart or b/cart`.
    problem: str = ""
    # Set when the name is that of a Service.
    service: Service | None = None
    # Whether the problem is that it covers too many.
    too_wide: bool = False


class _ByNamespace(Mapping[str, _T]):
    def __init__(self, parts: Mapping[str, Mapping[str, _T]]) -> None:
        self._parts, self._size = parts, sum(map(len, parts.values()))

    def __getitem__(self, key: str) -> _T:
        return self._parts[key.partition("/")[0]][key]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._parts.values())

    def __len__(self) -> int:
        return self._size


class Names:
    def __init__(
        self, labels: Mapping[str, Iterable[Labels]], services: Mapping[str, Service]
    ) -> None:
        """`labels` holds the label sets of each workload's pods."""
        self._services = services
        self._parts: Mapping[str, Names] = {}
        # From the weakest meaning of a name to the strongest, each replacing the last.
        known: dict[str, Resolution] = {}
        for label in reversed(APP_LABELS):
            apps = defaultdict(set)
            for key, label_sets in labels.items():
                for each in label_sets:
                    if app := each.get(label):
                        apps[f"{key.partition('/')[0]}/{app}"].add(key)
            known |= {app: _covering(app, keys) for app, keys in apps.items()}
        in_front: dict[str, Service] = {}
        for key in sorted(services, key=lambda key: _unlikely(services[key])):
            service = services[key]
            if service.targets or service.alias:
                known[key] = Resolution(service.targets, service=service)
            elif service.exempt == TOO_WIDE:
                problem = f"the Service {quoted(key)} {TOO_WIDE}"
                known[key] = Resolution(problem=problem, too_wide=True)
            for workload in service.workloads:
                if workload == key or workload not in in_front:
                    in_front[workload] = service
        self._known: Mapping[str, Resolution] = known | {key: Resolution((key,)) for key in labels}
        self._in_front: Mapping[str, Service] = in_front

    @classmethod
    def joined(cls, parts: Mapping[str, "Names"]) -> "Names":
        """From each namespace's names, without copying them."""
        whole = cls({}, {})
        whole._parts = parts
        whole._known = _ByNamespace({name: part._known for name, part in parts.items()})
        whole._services = _ByNamespace({name: part._services for name, part in parts.items()})
        whole._in_front = _ByNamespace({name: part._in_front for name, part in parts.items()})
        return whole

    def resolve(
        self, name: str, namespace: str | None = None, *, as_host: bool = False, hint: bool = True
    ) -> Resolution:
        """Find a workload, else a Service, else an app label value.

        `name` may be `namespace/name`, or `name.namespace` as in DNS. With no namespace at all
        it must be in only one. `as_host` says that it is the name by which others call it: then a
        Service that sends its namesake's calls elsewhere comes first, as Flagger's does. A `hint`
        at a close name is slow.
        """
        if is_outside(name):
            return Resolution((name,))
        written = name
        if "/" in name:
            namespace, _, name = name.partition("/")
        if namespace is None:
            keys = self._keys_by_name.get(name, [])
            keys = [key for key in keys if not _points_elsewhere(self._known[key])] or keys
            if len(keys) > 1:
                choices = " or ".join(keys[:3])
                problem = f"{quoted(name)} is in several namespaces: write {choices}"
                return Resolution(problem=problem)
            key = keys[0] if keys else ""
        else:
            key = f"{namespace}/{name}"
        known = key if key in self._known else dns_key(written)
        if found := self._known.get(known):
            front = self._services.get(known) if as_host else None
            if (pointer := front or found.service) and pointer.alias:
                if (front := self._services.get(pointer.alias)) and front.targets:
                    return Resolution(front.targets, service=front)
            elif front and front.targets and known not in front.targets:
                return Resolution(front.targets, service=front)
            if found.workloads or found.problem:
                return found
        if _is_address(written) or ("." in written and written.lower() in self._external_names):
            return Resolution((outside_key(written),))
        if key in self._services:
            return Resolution(problem=f"the Service {quoted(key)} selects no workload")
        problem = f"no workload, Service or app is named {quoted(written)}"
        if hint and (close := self._close_to(name, namespace)):
            problem += f"; did you mean {quoted(close)}?"
        return Resolution(problem=problem)

    def routed(self, edge: Edge, service: Service | None = None) -> Edge:
        """The edge through `service`, or else through the likeliest in front of its target.

        That is the one with the target's name, else the least local. With none it stays as it is.
        """
        service = service or self._in_front.get(edge.target)
        if service is None:
            return edge
        # A caller that the Service selects is its own endpoint.
        node_only = service.node_only and edge.source not in service.workloads
        return replace(edge, routing=service.routing, service=service.key, node_only=node_only)

    @cached_property
    def _external_names(self) -> set[str]:
        return {each.external_name for each in self._services.values() if each.outside}

    @cached_property
    def _keys_by_name(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in sorted(self._known):
            keys[key.partition("/")[2]].append(key)
        return dict(keys)

    @cached_property
    def _spellings(self) -> tuple[list[str], list[str]]:
        return sorted(self._keys_by_name), sorted(name[::-1] for name in self._keys_by_name)

    def _close_to(self, name: str, namespace: str | None) -> str:
        if namespace and self._parts and len(self._known) > _FEW_NAMES:
            own = self._parts.get(namespace)
            return own._close_to(name, namespace) if own else ""
        # A slip leaves the start or the end of a name intact, so only neighbours are compared.
        name = name[:63].lower()
        forwards, backwards = self._spellings
        near = _around(forwards, name) + [each[::-1] for each in _around(backwards, name[::-1])]
        close = _closest(name, tuple(near))
        if not close:
            return ""
        return close if f"{namespace}/{close}" in self._known else self._keys_by_name[close][0]


def dns_key(name: str) -> str:
    """`namespace/name` for `name.namespace[.svc...]`, else empty."""
    labels = name.split(".", 3)
    return f"{labels[1]}/{labels[0]}" if len(labels) == 2 or labels[2:3] == ["svc"] else ""


def _is_address(name: str) -> bool:
    try:
        return (name[:1].isdigit() or ":" in name) and bool(ip_address(name))
    except ValueError:
        return False


def _points_elsewhere(found: Resolution) -> bool:
    return bool(found.service and not found.service.workloads)


def _covering(app: str, keys: set[str]) -> Resolution:
    if len(keys) <= MAX_TARGETS:
        return Resolution(tuple(sorted(keys)))
    problem = f"the app {quoted(app)} covers more than {MAX_TARGETS} workloads"
    return Resolution(problem=problem, too_wide=True)


def _unlikely(service: Service) -> tuple[bool, int, int]:
    # What Kindred sets must not change the choice, or it would chase its own writes.
    routing = "even" if service.options or service.managed else service.routing
    return service.headless, -NEAREST_FIRST.index(routing), len(service.workloads)


def _around(names: list[str], name: str) -> list[str]:
    position = bisect(names, name)
    return names[max(0, position - 3) : position + 3]


@lru_cache(maxsize=4096)
def _closest(name: str, candidates: tuple[str, ...]) -> str:
    return next(iter(get_close_matches(name, set(candidates), n=1, cutoff=0.7)), "")
