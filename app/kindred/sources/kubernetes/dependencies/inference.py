"""Turns the addresses that workloads mention into the Services that they call."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from kindred.model.graph import Service
from kindred.sources.kubernetes.decode.addresses import Address
from kindred.sources.kubernetes.decode.config import ConfigMap, Mention, imported
from kindred.sources.kubernetes.decode.services import ServiceRecord
from kindred.sources.kubernetes.workloads import Facts

# A ConfigMap that lists this many of the workloads that import it is an address book.
_ADDRESS_BOOK = 3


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


def calls(
    facts: Mapping[str, Facts],
    service_at: Callable[[Address], Service | None],
    config_maps: Mapping[str, ConfigMap],
) -> Iterator[tuple[str, Service, str]]:
    """The calling workload, the Service and the evidence, for one namespace's workloads."""

    def called(source: str, mentions: Iterator[Mention]) -> list[tuple[str, Service, str]]:
        found = ((service_at(each.address), each.evidence) for each in mentions)
        return [(source, service, evidence) for service, evidence in found if service]

    found = []
    wholesale = defaultdict(list)
    for source, each in facts.items():
        for refs in each.config_refs:
            found += called(source, iter(refs.mentions))
            for use in refs.imports:
                key = f"{source.partition('/')[0]}/{use.config_map}"
                if key not in config_maps:
                    continue
                if use.key:
                    found += called(source, imported(use, config_maps[key]))
                else:
                    wholesale[key].append((source, use))
    for key, uses in wholesale.items():
        listed: list[tuple[str, Service, str]] = []
        finding_themselves = set()
        for source, use in uses:
            new = called(source, imported(use, config_maps[key]))
            listed += new
            if any(source in service.workloads for _, service, _ in new):
                finding_themselves.add(source)
            if len(finding_themselves) == _ADDRESS_BOOK:
                # It says where everything is, not who calls what.
                break
        else:
            found += listed
    # A workload that names its own Service is saying where it can be found.
    return (call for call in found if call[0] not in call[1].workloads)
