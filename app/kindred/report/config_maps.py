"""Says which edges a plan has that the running service, by default, does not."""

from kindred.model.graph import Graph
from kindred.report.wording import count


def config_map_notes(graph: Graph) -> list[str]:
    edges = [
        e for e in graph.edges if e.origin == "inferred" and e.evidence.startswith("ConfigMap")
    ]
    if not edges:
        return []
    return [
        f"ConfigMaps gave {count(len(edges), 'edge')}, such as {edges[0].source} to "
        f"{edges[0].target}. The running service reads them only with --config-maps, which is "
        "settings.config-maps in the chart."
    ]
