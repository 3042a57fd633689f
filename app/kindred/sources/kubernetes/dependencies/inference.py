"""Turns the addresses that workloads mention into the Services that they call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.sources.kubernetes.decode.addresses import Address
from kindred.sources.kubernetes.decode.config import (
    ConfigMap,
    ConfigRefs,
    Import,
    Mention,
    imported,
)
from kindred.sources.kubernetes.decode.services import ServiceRecord
from kindred.sources.kubernetes.dependencies.address_books import Listing


class Hosts:
    """Finds the Service at an address. Hosts are known only by their hashes."""

    def __init__(self, records: Mapping[str, ServiceRecord]) -> None:
        """`records` is live."""
        self._records = records
        self._keys: dict[tuple[str, int], str] = {}

    def replace(self, old: Iterable[str], new: Iterable[str]) -> set[int]:
        """Swaps these Services for those. Returns the hosts that reach them from anywhere."""
        gone, come = ({host: key for key in keys for host in _hosts(key)} for keys in (old, new))
        for host in gone:
            self._keys.pop(host, None)
        self._keys |= come
        return {host for namespace, host in (*gone, *come) if not namespace}

    def find(self, address: Address, namespace: str, tried: set[int]) -> str | None:
        """The Service's key. Every host that it looks for is added to `tried`."""
        tried.add(address.host)
        key = self._keys.get((namespace, address.host)) or self._keys.get(("", address.host))
        if key is None:
            return None
        record = self._records[key]
        if address.port and record.ports and address.port not in record.ports:
            return None
        for alias in record.alias:
            tried.add(alias.host)
            key = self._keys.get(("", alias.host), key)
        return key


def _hosts(key: str) -> tuple[tuple[str, int], ...]:
    namespace, _, name = key.partition("/")
    return (namespace, hash(name)), ("", hash(f"{name}.{namespace}"))


class _Found(NamedTuple):
    services: frozenset[str]
    evidence: dict[str, str]


class Listings:
    """What one namespace's workloads list. Text that several of them share is read once."""

    def __init__(
        self,
        namespace: str,
        service_at: Callable[[Address], Service | None],
        config_maps: Mapping[str, ConfigMap],
        *,
        limit: int,
    ) -> None:
        self._namespace, self._service_at, self._config_maps = namespace, service_at, config_maps
        self._left = limit
        # All that the listings name.
        self.services: dict[str, Service] = {}
        self._read: dict[Import | ConfigRefs, _Found] = {}

    def of(self, reader: str, config_refs: Sequence[ConfigRefs]) -> list[Listing] | None:
        """None once the limit is reached."""
        listings = []
        for refs in config_refs:
            if refs not in self._read:
                self._read[refs] = self._look_up(refs.mentions)
            listings.append(Listing(reader, "", *self._read[refs]))
            for use in refs.imports:
                self._left -= 1
                if self._left < 0:
                    return None
                if entries := self._config_maps.get(f"{self._namespace}/{use.config_map}"):
                    listings.append(Listing(reader, use.config_map, *self._import(use, entries)))
        return [each for each in listings if each.services] if self._left >= 0 else None

    def _import(self, use: Import, entries: ConfigMap) -> _Found:
        if use.overridden:
            self._left -= len(use.overridden)
            use = replace(use, overridden=frozenset(filter(entries.get, use.overridden)))
        if use not in self._read:
            self._left -= 0 if use.key else len(entries)
            self._read[use] = self._look_up(imported(use, entries))
        return self._read[use]

    def _look_up(self, mentions: Iterable[Mention]) -> _Found:
        evidence: dict[str, str] = {}
        for each in mentions:
            self._left -= 1
            if self._left < 0:
                break
            if (service := self._service_at(each.address)) and service.targets:
                self._left -= len(service.targets) - 1
                self.services[service.key] = service
                both = each.evidence, evidence.get(service.key, each.evidence)
                evidence[service.key] = min(both, key=lambda x: (not x.startswith("env"), x))
        return _Found(frozenset(evidence), evidence)
