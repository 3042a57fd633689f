"""The graph, the Services and the names: rebuilt when read, in the namespaces that changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from kindred.model.graph import Edge, Graph, Notice, Service
from kindred.sources.kubernetes.decode.addresses import Address
from kindred.sources.kubernetes.decode.config import ConfigMap
from kindred.sources.kubernetes.decode.pods import APP_LABELS
from kindred.sources.kubernetes.decode.services import ServiceRecord, select
from kindred.sources.kubernetes.dependencies.inference import Hosts, calls
from kindred.sources.kubernetes.dependencies.names import Names, dns_key
from kindred.sources.kubernetes.workloads import Facts


class _Space:
    """One namespace, with the edges that start in it."""

    def __init__(self) -> None:
        self.facts: dict[str, Facts] = {}
        self.records: dict[str, ServiceRecord] = {}
        self.services: dict[str, Service] = {}
        self.names = Names({}, {})
        self.graph = Graph()
        # What its last build looked for. Anything else can come and go without a new one.
        self.wanted_names: set[str] = set()
        self.wanted_spaces: set[str] = set()
        self.wanted_hosts: set[int] = set()
        self.wanted_labels: set[tuple[str, str]] = set()
        self.wanted_config_maps: set[str] = set()


class Dependencies:
    def __init__(
        self,
        records: Mapping[str, ServiceRecord],
        config_maps: Mapping[str, ConfigMap],
        *,
        infer: bool,
        on_outdated: Callable[[], None],
    ) -> None:
        """The two mappings are live. Report their changes to the methods below."""
        self._records, self._config_maps = records, config_maps
        self._infer, self._on_outdated = infer, on_outdated
        self._spaces: defaultdict[str, _Space] = defaultdict(_Space)
        self._hosts = Hosts(records)
        self._graph = Graph()
        self._services: dict[str, Service] | None = None
        self._names = Names({}, {})
        # Namespaces with any change, and whether one of the changes can alter an edge or Service.
        self._stale: set[str] = set()
        self._outdated = False

    def set_facts(self, key: str, facts: Facts | None) -> None:
        namespace = _namespace(key)
        known = self._spaces[namespace].facts
        if (old := known.get(key)) == facts:
            return
        if facts:
            known[key] = facts
        else:
            del known[key]
        self._stale.add(namespace)
        if not self._outdated and any(self._matters(key, each) for each in (old, facts) if each):
            self._outdate(namespace)

    def service_changed(self, key: str) -> None:
        records = self._spaces[_namespace(key)].records
        if key in self._records:
            records[key] = self._records[key]
        else:
            del records[key]
        self._outdate(_namespace(key))

    def config_map_changed(self, key: str) -> None:
        if (space := self._spaces.get(_namespace(key))) and key in space.wanted_config_maps:
            self._outdate(_namespace(key))

    @property
    def graph(self) -> Graph:
        if self._outdated:
            self._refresh()
        return self._graph

    @property
    def services(self) -> Mapping[str, Service]:
        if self._outdated:
            self._refresh()
        if self._services is None:
            parts = (space.services.items() for space in self._in_order().values())
            self._services = dict(chain.from_iterable(parts))
        return self._services

    @property
    def names(self) -> Names:
        if self._stale:
            self._refresh()
        return self._names

    def _outdate(self, namespace: str) -> None:
        self._stale.add(namespace)
        if not self._outdated:
            self._outdated = True
            self._on_outdated()

    def _matters(self, key: str, facts: Facts) -> bool:
        if facts.declared.dependencies or facts.declared.mistakes:
            return True
        if self._infer and any(each.mentions or each.imports for each in facts.wirings):
            return True
        namespace = _namespace(key)
        labels = [pair for each in facts.labels for pair in each.items()]
        names = {key, *(f"{namespace}/{value}" for name, value in labels if name in APP_LABELS)}
        return not self._spaces[namespace].wanted_labels.isdisjoint(labels) or any(
            not space.wanted_names.isdisjoint(names) for space in self._spaces.values()
        )

    def _refresh(self) -> None:
        stale, hosts = self._stale, set[int]()
        for namespace in stale:
            space = self._spaces[namespace]
            labels = {key: facts.labels for key, facts in space.facts.items()}
            services = select(space.records, labels)
            hosts |= self._hosts.replace(space.services, services)
            if services != space.services:
                self._services = None
            space.services, space.names = services, Names(labels, services)
            if not (space.facts or space.records):
                del self._spaces[namespace]
        spaces = self._in_order()
        self._names = Names.joined({name: s.names for name, s in spaces.items()})
        for name, space in spaces.items():
            if name in stale or space.wanted_spaces & stale or space.wanted_hosts & hosts:
                self._build(name, space)
        graph = Graph(
            tuple(chain.from_iterable(space.graph.edges for space in spaces.values())),
            tuple(chain.from_iterable(space.graph.notices for space in spaces.values())),
        )
        if graph != self._graph:
            self._graph = graph
        self._stale, self._outdated = set(), False

    def _in_order(self) -> dict[str, _Space]:
        """That of the keys in them."""
        return {name: self._spaces[name] for name in sorted(self._spaces, key="{}/".format)}

    def _build(self, namespace: str, space: _Space) -> None:
        names = self._names
        edges: dict[tuple[str, str], Edge] = {}
        notices = []
        for source, facts in sorted(space.facts.items()):
            notices += [Notice(source, *mistake) for mistake in facts.declared.mistakes]
            for dependency in facts.declared.dependencies:
                found = names.resolve(dependency.name, namespace)
                if found.problem:
                    message = f"{dependency.evidence}: {found.problem}"
                    notices.append(Notice(source, "UnknownDependency", message))
                targets = [each for each in found.workloads if each != source]
                for target in targets:
                    weight = dependency.weight / len(targets)
                    if (source, target) not in edges or weight > edges[source, target].weight:
                        routing = found.routing or names.routing_of(target)
                        edges[source, target] = Edge(
                            source, target, weight, routing=routing, evidence=dependency.evidence
                        )
        _note_wanted(namespace, space)
        for edge in self._inferred(namespace, space) if self._infer else ():
            edges.setdefault((edge.source, edge.target), edge)
        # An edge that is the same stays the same object, which lets readers skip it.
        old = {edge: edge for edge in space.graph.edges}
        # A declared weight of 0 has done its job: it kept an inferred edge out.
        kept = (edges[pair] for pair in sorted(edges) if edges[pair].weight)
        space.graph = Graph(tuple(old.get(edge, edge) for edge in kept), tuple(notices))

    def _inferred(self, namespace: str, space: _Space) -> Iterator[Edge]:
        def service_at(address: Address) -> Service | None:
            key = self._hosts.find(address, namespace, space.wanted_hosts)
            return self._spaces[_namespace(key)].services[key] if key else None

        found = calls(space.facts, service_at, self._config_maps)
        for source, service, evidence in sorted(
            found, key=lambda call: (not call[2].startswith("env"), call[2], call[1].key)
        ):
            for target in service.workloads:
                weight = 1 / len(service.workloads)
                yield Edge(source, target, weight, "inferred", service.routing, None, evidence)


def _note_wanted(namespace: str, space: _Space) -> None:
    space.wanted_names, space.wanted_hosts, space.wanted_config_maps = set(), set(), set()
    for facts in space.facts.values():
        for each in facts.declared.dependencies:
            space.wanted_names.add(each.name if "/" in each.name else f"{namespace}/{each.name}")
            space.wanted_names.add(dns_key(each.name))
        for wiring in facts.wirings:
            space.wanted_config_maps |= {f"{namespace}/{use.config_map}" for use in wiring.imports}
    space.wanted_spaces = set(map(_namespace, space.wanted_names))
    space.wanted_names |= {f"{namespace}/{one.stateful_set}" for one in space.records.values()}
    space.wanted_labels = {pair for one in space.records.values() for pair in one.selector.items()}


def _namespace(key: str) -> str:
    return key.partition("/")[0]
