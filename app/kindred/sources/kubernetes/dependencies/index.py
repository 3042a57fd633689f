"""The graph, the Services and the names: rebuilt when read, in the namespaces that changed."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain

from kindred.model.graph import Graph, Service
from kindred.sources.kubernetes.decode.addresses import Address
from kindred.sources.kubernetes.decode.config import ConfigMap
from kindred.sources.kubernetes.decode.pods import APP_LABELS
from kindred.sources.kubernetes.decode.services import ServiceRecord
from kindred.sources.kubernetes.dependencies.edges import EdgeBuilder
from kindred.sources.kubernetes.dependencies.inference import Hosts
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.kubernetes.dependencies.selection import select
from kindred.sources.kubernetes.workloads import Facts
from kindred.sources.weight_gaps import Declared, close_gaps


class _Namespace:
    """One namespace, with the edges that start in it."""

    def __init__(self) -> None:
        self.facts: dict[str, Facts] = {}
        self.records: dict[str, ServiceRecord] = {}
        self.services: dict[str, Service] = {}
        self.names = Names({}, {})
        self.graph, self.declared = Graph(), Declared()
        # What its last build looked for. Anything else can come and go without a new one.
        self.wanted_names: set[str] = set()
        self.wanted_namespaces: set[str] = set()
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
        routed: Callable[[Service], Service],
        on_outdated: Callable[[], None],
    ) -> None:
        """The two mappings are live. Report their changes to the methods below.

        `routed` gives a Service its options, and the routing that is in force.
        """
        self._routed = routed
        self._records, self._config_maps = records, config_maps
        self._infer, self._on_outdated = infer, on_outdated
        self._namespaces: defaultdict[str, _Namespace] = defaultdict(_Namespace)
        self._hosts = Hosts(records)
        self._graph = Graph()
        self._services: dict[str, Service] | None = None
        self._names = Names({}, {})
        # Namespaces with any change, and whether one of the changes can alter an edge or Service.
        self._stale: set[str] = set()
        self._outdated = False

    def set_facts(self, key: str, facts: Facts | None) -> None:
        namespace = _namespace(key)
        known = self._namespaces[namespace].facts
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
        records = self._namespaces[_namespace(key)].records
        if key in self._records:
            records[key] = self._records[key]
        else:
            del records[key]
        self._outdate(_namespace(key))

    def routing_changed(self, namespace: str | None) -> None:
        """`routed` may now answer otherwise for its Services. None is every namespace."""
        for name in self._namespaces if namespace is None else (namespace,):
            if (ns := self._namespaces.get(name)) and ns.records:
                self._outdate(name)

    def config_map_changed(self, key: str) -> None:
        if (ns := self._namespaces.get(_namespace(key))) and key in ns.wanted_config_maps:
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
            parts = (ns.services.items() for ns in self._in_order().values())
            self._services = dict(chain.from_iterable(parts))
        return self._services

    @property
    def names(self) -> Names:
        if self._stale:
            self._refresh()
        return self._names

    def config_map_readers(self) -> list[str]:
        facts = chain.from_iterable(ns.facts.items() for ns in self._namespaces.values())
        return [key for key, each in facts if any(refs.imports for refs in each.config_refs)]

    def _outdate(self, namespace: str) -> None:
        self._stale.add(namespace)
        if not self._outdated:
            self._outdated = True
            self._on_outdated()

    def _matters(self, key: str, facts: Facts) -> bool:
        if facts.declared.dependencies or facts.declared.mistakes:
            return True
        if self._infer and any(each.mentions or each.imports for each in facts.config_refs):
            return True
        namespace = _namespace(key)
        labels = [pair for each in facts.labels for pair in each.items()]
        names = {key, *(f"{namespace}/{value}" for name, value in labels if name in APP_LABELS)}
        return not self._namespaces[namespace].wanted_labels.isdisjoint(labels) or any(
            not ns.wanted_names.isdisjoint(names) for ns in self._namespaces.values()
        )

    def _refresh(self) -> None:
        stale, hosts, changed = self._stale, set[int](), dict[str, Service]()
        for namespace in stale:
            ns = self._namespaces[namespace]
            labels = {key: facts.labels for key, facts in ns.facts.items()}
            services = select(ns.records, labels, self._routed)
            hosts |= self._hosts.replace(ns.services, services)
            if self._services is not None and list(services) == list(ns.services):
                changed |= {key: one for key, one in services.items() if one != ns.services[key]}
            else:
                self._services = None
            ns.services, ns.names = services, Names(labels, services)
            if not (ns.facts or ns.records):
                del self._namespaces[namespace]
        if changed and self._services is not None:
            self._services = self._services | changed
        namespaces = self._in_order()
        self._names = Names.joined({name: s.names for name, s in namespaces.items()})
        for name, ns in namespaces.items():
            if name in stale or ns.wanted_namespaces & stale or ns.wanted_hosts & hosts:
                self._build(name, ns)
        graph = Graph(
            close_gaps({name: ns.declared for name, ns in namespaces.items()}),
            tuple(chain.from_iterable(ns.graph.notices for ns in namespaces.values())),
        )
        if graph != self._graph:
            self._graph = graph
        self._stale, self._outdated = set(), False

    def _in_order(self) -> dict[str, _Namespace]:
        """That of the keys in them."""
        return {name: self._namespaces[name] for name in sorted(self._namespaces, key="{}/".format)}

    def _build(self, namespace: str, ns: _Namespace) -> None:
        def service_at(address: Address) -> Service | None:
            key = self._hosts.find(address, namespace, ns.wanted_hosts)
            return self._namespaces[_namespace(key)].services[key] if key else None

        builder, ns.wanted_hosts = EdgeBuilder(namespace, ns.facts, self._names), set()
        builder.add_declared()
        if self._infer:
            builder.add_inferred(service_at, self._config_maps)
        ns.graph = builder.graph(ns.graph)
        if ns.graph.edges != ns.declared.edges:
            ns.declared = Declared(ns.graph.edges)
        every_refs = {refs for facts in ns.facts.values() for refs in facts.config_refs}
        ns.wanted_config_maps = {
            f"{namespace}/{use.config_map}" for refs in every_refs for use in refs.imports
        }
        named = filter(None, map(self._records.get, builder.wanted_names))
        builder.wanted_names |= {one.service.alias for one in named if one.service.alias}
        ns.wanted_namespaces = set(map(_namespace, builder.wanted_names))
        sets = {f"{namespace}/{one.stateful_set}" for one in ns.records.values()}
        ns.wanted_names = builder.wanted_names | sets
        ns.wanted_labels = {pair for one in ns.records.values() for pair in one.selector.items()}


def _namespace(key: str) -> str:
    return key.partition("/")[0]
