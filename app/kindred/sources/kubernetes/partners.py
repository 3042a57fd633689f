"""What is known of the partners outside the cluster: their Services, addresses and zones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.model.node import Node
from kindred.model.outside import Subnet, Zone, outside_key, outside_name
from kindred.sources.kubernetes.decode.services import ServiceRecord
from kindred.sources.kubernetes.decode.slices import Endpoint, Slice


class Partner(NamedTuple):
    key: str
    # One for each endpoint. Empty if any is unknown.
    zones: tuple[Zone, ...] = ()


class _Subnets:
    def __init__(self, subnets: Iterable[Subnet]) -> None:
        # By IP version and the number of host bits.
        found: defaultdict[tuple[int, int], dict[int, Zone]] = defaultdict(dict)
        for subnet in subnets:
            network = ip_network(subnet.network)
            bits = network.max_prefixlen - network.prefixlen
            found[network.version, bits][int(network.network_address) >> bits] = subnet.zone
        self._narrowest_first = sorted(found.items())

    def zone_of(self, text: str) -> Zone | None:
        if address := _address(text):
            for (version, bits), zones in self._narrowest_first:
                if version == address.version and (zone := zones.get(int(address) >> bits)):
                    return zone
        return None


class Partners:
    """Immutable, so it may be used outside the lock."""

    def __init__(
        self, named: Mapping[str, Partner], subnets: _Subnets, node_addresses: Collection[str]
    ) -> None:
        self._named, self._subnets, self._node_addresses = named, subnets, node_addresses

    def find(self, key: str, namespace: str, called: str = "") -> Partner | None:
        """None for what is inside the cluster, or costs the same from every zone.

        Anybody can list any address in a Service. So one speaks for an address or a host only to
        callers in its own `namespace`, and to those who `called` its cluster IP.
        """
        name = _normal(outside_name(key))
        if name in self._node_addresses:
            return None
        for known_as in (f"{called} {name}", f"{namespace} {name}", name):
            if partner := self._named.get(known_as):
                return partner
        if zone := self._subnets.zone_of(name):
            return Partner(outside_key(name), (zone,))
        if "/" in name or ((address := _address(name)) and _is_in_no_zone(address)):
            return None
        return Partner(outside_key(name))


class PartnerIndex:
    def __init__(
        self,
        records: Mapping[str, ServiceRecord],
        nodes: Mapping[str, Node],
        workloads: Collection[str],
        subnets: Iterable[Subnet],
        *,
        on_change: Callable[[str], None],
    ) -> None:
        """The mappings are live. `on_change` gets the namespace of a partner that has changed."""
        self._records, self._nodes, self._on_change = records, nodes, on_change
        self._workloads, self._subnets = workloads, _Subnets(subnets)
        # By Service: the endpoints outside the cluster of each of its slices.
        self._slices: defaultdict[str, Counter[tuple[Endpoint, ...]]] = defaultdict(Counter)
        self._partners: Partners | None = None

    @property
    def partners(self) -> Partners:
        if self._partners is None:
            addresses = {_normal(one) for node in self._nodes.values() for one in node.addresses}
            self._partners = Partners(self._named(), self._subnets, addresses)
        return self._partners

    def complete(self, service: Service) -> Service:
        """Operators make Services with no selector for pods and nodes too."""
        if not service.outside:
            return service
        key, record = service.key, self._records[service.key]
        unexplained = not (service.external_name or record.zone or key in self._slices)
        inside = self._is_inside(key) or (unexplained and key in self._workloads)
        return replace(service, outside=False) if inside else service

    def service_changed(self, old: ServiceRecord | None, new: ServiceRecord | None) -> None:
        if any(each and each.service.outside for each in (old, new)):
            self._partners = None

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.addresses == new.addresses):
            self._partners = None

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        if new:
            self._slices[new.service][new.outside] += 1
        if old:
            slices = self._slices[old.service]
            slices[old.outside] -= 1
            if slices[old.outside] <= 0:
                del slices[old.outside]
            if not slices:
                del self._slices[old.service]
        for key in {each.service for each in (old, new) if each}:
            if (record := self._records.get(key)) and record.service.outside:
                self._partners = None
                self._on_change(key.partition("/")[0])

    def _is_inside(self, key: str) -> bool:
        return key in self._slices and not any(self._slices[key])

    def _named(self) -> dict[str, Partner]:
        """By the key of each Service, and by each host or address after who may take its word."""
        found: list[tuple[Partner, list[str]]] = []
        for key, record in self._records.items():
            if not record.service.outside or self._is_inside(key):
                continue
            # A dump may hold both Endpoints, which have no zones, and the slices made from them.
            listed = sorted(chain(*self._slices.get(key, ())), key=lambda each: each.zone)
            endpoints = list({each.address: each for each in listed}.values())
            if host := record.service.external_name:
                endpoints = [Endpoint(host)]
            partner = Partner(outside_key(key), self._zones(endpoints, record.zone))
            scopes = (key.partition("/")[0], *map(_normal, record.service.addresses))
            names = (f"{scope} {_normal(each.address)}" for scope in scopes for each in endpoints)
            found.append((partner, [key, *names]))
        # Of several Services for one address, one that knows its zone has the last word.
        found.sort(key=lambda each: (bool(each[0].zones), each[0].key))
        return {name: partner for partner, names in found for name in names}

    def _zones(self, endpoints: Collection[Endpoint], annotated: Zone | None) -> tuple[Zone, ...]:
        """The operator's word comes first. The annotation is least likely to follow a failover."""
        zones = [
            self._subnets.zone_of(each.address) or (Zone("", each.zone) if each.zone else annotated)
            for each in endpoints
        ] or [annotated]
        return tuple(sorted(filter(None, zones))) if all(zones) else ()


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


def _normal(name: str) -> str:
    return str(_address(name) or name.lower().removesuffix("."))


def _is_in_no_zone(address: IPv4Address | IPv6Address) -> bool:
    local = address.is_loopback or address.is_link_local or address.is_unspecified
    return local or address.is_multicast or address.is_global
