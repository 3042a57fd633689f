"""Works out the edges that start in one namespace, at a bounded cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from kindred.model.graph import Edge, Graph, Notice, Service
from kindred.sources.kubernetes.decode.addresses import Address
from kindred.sources.kubernetes.decode.config import ConfigMap
from kindred.sources.kubernetes.dependencies.address_books import Listing, address_books
from kindred.sources.kubernetes.dependencies.inference import Listings
from kindred.sources.kubernetes.dependencies.names import Names, Resolution, dns_key
from kindred.sources.kubernetes.workloads import Facts

# For each namespace. A name or an address counts once for each workload that it stands for.
MAX_EDGES = 20_000
MAX_ADDRESSES_READ = 50_000
MAX_UNKNOWN_TOLD = 10
# Looking for a close name takes a thousand times as long as looking one up.
_HINTS = 20


class EdgeBuilder:
    """The workloads that ask for least go first, so a limit sets aside those that ask for most."""

    def __init__(self, namespace: str, facts: Mapping[str, Facts], names: Names) -> None:
        self._namespace, self._facts, self._names = namespace, facts, names
        # The keys that it looked for.
        self.wanted_names: set[str] = set()
        self._edges: dict[tuple[str, str], Edge] = {}
        self._notices: list[Notice] = []
        self._resolved: dict[str, Resolution] = {}
        self._left, self._hints = MAX_EDGES, _HINTS

    def add_declared(self) -> None:
        sizes = {key: len(facts.declared.dependencies) for key, facts in self._facts.items()}
        for source in _smallest_first(sizes):
            declared = self._facts[source].declared
            self._notices += [Notice(source, *mistake) for mistake in declared.mistakes]
            if declared.dependencies and not self._add_declared(source):
                self._set_aside(source, "dependencies", f"{MAX_EDGES:,} edges")

    def add_inferred(
        self,
        service_at: Callable[[Address], Service | None],
        config_maps: Mapping[str, ConfigMap],
    ) -> None:
        found = Listings(self._namespace, service_at, config_maps, limit=MAX_ADDRESSES_READ)
        listings: dict[str, list[Listing]] = {}
        sizes = {
            key: sum(len(refs.mentions) + len(refs.imports) for refs in facts.config_refs)
            for key, facts in self._facts.items()
        }
        for source in filter(sizes.get, _smallest_first(sizes)):
            if (own := found.of(source, self._facts[source].config_refs)) is None:
                self._set_aside(source, "addresses", f"{MAX_ADDRESSES_READ:,} addresses")
            else:
                listings[source] = own
        in_books = set()
        for book in address_books([*(x for own in listings.values() for x in own)], found.services):
            in_books |= set(map(id, book))
            self._tell_of(book)
        for own in listings.values():
            own[:] = [each for each in own if id(each) not in in_books]
        sizes = {key: sum(len(each.services) for each in own) for key, own in listings.items()}
        for source in filter(sizes.get, _smallest_first(sizes)):
            if not self._add_inferred(source, listings[source], found.services):
                self._set_aside(source, "addresses", f"{MAX_EDGES:,} edges")

    def graph(self, earlier: Graph) -> Graph:
        # An edge that is the same stays the same object, which lets readers skip it.
        old = {edge: edge for edge in earlier.edges}
        # A declared weight of 0 has done its job: it kept an inferred edge out.
        kept = (self._edges[pair] for pair in sorted(self._edges) if self._edges[pair].weight)
        notices = sorted(self._notices, key=lambda notice: notice.workload)
        return Graph(tuple(old.get(edge, edge) for edge in kept), tuple(notices))

    def _add_declared(self, source: str) -> bool:
        dependencies, edges = self._facts[source].declared.dependencies, self._edges
        if not self._spend(len(self._resolve(each.name).workloads) or 1 for each in dependencies):
            return False
        unknown = []
        for dependency in dependencies:
            if (found := self._resolved[dependency.name]).problem:
                unknown.append(dependency)
            targets = [each for each in found.workloads if each != source]
            for target in targets:
                weight = dependency.weight / len(targets)
                if (source, target) not in edges or weight > edges[source, target].weight:
                    edge = Edge(source, target, weight, evidence=dependency.evidence)
                    edges[source, target] = self._names.routed(edge, found.service)
        for dependency in unknown[:MAX_UNKNOWN_TOLD]:
            self._hints -= 1
            found = self._names.resolve(
                dependency.name, self._namespace, as_host=True, hint=self._hints >= 0
            )
            message = f"{dependency.evidence}: {found.problem}"
            self._notices.append(
                Notice(source, "OverLimit" if found.too_wide else "UnknownDependency", message)
            )
        if (more := len(unknown) - MAX_UNKNOWN_TOLD) > 0:
            message = f"{more:,} more of its dependencies give no edge"
            self._notices.append(Notice(source, "UnknownDependency", message))
        return True

    def _add_inferred(
        self, source: str, listings: list[Listing], services: Mapping[str, Service]
    ) -> bool:
        if not self._spend(len(services[k].targets) for x in listings for k in x.services):
            return False
        calls = ((evidence, key) for each in listings for key, evidence in each.evidence.items())
        for evidence, key in sorted(calls, key=lambda call: (not call[0].startswith("env"), call)):
            targets = services[key].targets
            # A workload that names its own Service is saying where it can be found.
            for target in () if source in targets else targets:
                if (source, target) not in self._edges:
                    edge = Edge(source, target, 1 / len(targets), "inferred", evidence=evidence)
                    self._edges[source, target] = self._names.routed(edge, services[key])
        return True

    def _resolve(self, name: str) -> Resolution:
        if (found := self._resolved.get(name)) is None:
            found = self._names.resolve(name, self._namespace, as_host=True, hint=False)
            self._resolved[name] = found
            self.wanted_names.add(name if "/" in name else f"{self._namespace}/{name}")
            self.wanted_names.add(dns_key(name))
        return found

    def _spend(self, costs: Iterable[int]) -> bool:
        for cost in costs:
            self._left -= cost
            if self._left < 0:
                return False
        return True

    def _set_aside(self, source: str, what: str, limit: str) -> None:
        message = f"its {what} are ignored: the namespace is over the limit of {limit}"
        self._notices.append(Notice(source, "OverLimit", message))

    def _tell_of(self, book: list[Listing]) -> None:
        readers = Counter(each.reader for each in book)
        # Whoever has declared a workload's dependencies needs no advice.
        if untold := [x for x in book if not self._facts[x.reader].declared.dependencies]:
            first = min(untold, key=lambda each: each[:2])
            where = f"ConfigMap {first.config_map}" if first.config_map else "its environment"
            message = (
                f"{where} is an address book that {len(readers):,} workloads have, so it gives no "
                "edges; say what each calls with kindred/depends-on"
            )
            self._notices.append(Notice(first.reader, "AddressBook", message))


def _smallest_first(sizes: Mapping[str, int]) -> list[str]:
    return sorted(sizes, key=lambda key: (sizes[key], key))
