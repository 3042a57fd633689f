"""The small cluster that the exporters' series describe."""

from kindred.model.graph import Service
from kindred.sources.kubernetes.dependencies.names import Names
from tests import builders as b

NOW = 1_800_000_000

_workloads = [b.workload(name, 2) for name in ("web", "cart", "db", "user", "unknown")]
SHOP = b.snapshot(
    nodes=[b.node(f"n{i}", addresses=(f"127.0.0.{i}",)) for i in (1, 2, 3)],
    workloads=_workloads,
    pods=[pod for workload in _workloads for pod in b.pods(workload, "n1", "n2")],
    services={"shop/cart": Service("shop/cart", ("shop/cart",), "zone")},
)


def names_of(snapshot):
    labels = {key: [workload.spec.labels] for key, workload in snapshot.workloads.items()}
    return Names(labels, snapshot.services)
