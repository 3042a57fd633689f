"""Series that name a host or a ReplicaSet, in a real Prometheus."""

import pytest
from msgspec.structs import replace

from kindred.model.graph import Service
from testing.exporters.series import Series
from tests.exporters.shop import SHOP


def rates(measured):
    return {(edge.source, edge.target): edge.bytes_per_second for edge in measured.graph.edges}


def test_istio_names_the_host_of_a_target_that_it_does_not_know(bench):
    ends = {"source_workload": "web", "source_workload_namespace": "shop", "reporter": "source"}
    ends |= {"destination_workload": "unknown", "destination_workload_namespace": "unknown"}
    hosts = {
        "orders.shop.svc.cluster.local": 1,
        "cart.shop.svc.cluster.local": 2,
        "db.example.com:5432": 3,
        "gone.shop.svc.cluster.local": 4,
        "BlackHoleCluster": 5,
    }
    metric = "istio_tcp_sent_bytes_total"
    bench.write([Series(metric, ends | {"destination_service": h}, n) for h, n in hosts.items()])
    services = {**SHOP.services, "shop/orders": Service("shop/orders", (), outside=True)}
    assert rates(bench.poll(snapshot=replace(SHOP, services=services))) == pytest.approx(
        {
            ("shop/web", "outside:shop/orders"): 1,
            ("shop/web", "shop/cart"): 2,
            ("shop/web", "outside:db.example.com"): 3,
        }
    )


def test_the_replica_sets_of_a_rollout_add_up(bench):
    labels = {"namespace": "shop", "dst_namespace": "shop", "direction": "outbound", "peer": "dst"}
    calls = [
        ({"deployment": "web", "dst_replicaset": "cart-6d4f8c7b9"}, 75),
        ({"deployment": "web", "dst_replicaset": "cart-58f4b96c7d"}, 25),
        ({"replicaset": "cart-6d4f8c7b9", "dst_statefulset": "db"}, 10),
    ]
    bench.write([Series("tcp_write_bytes_total", labels | ends, rate) for ends, rate in calls])
    expected = {("shop/web", "shop/cart"): 100, ("shop/cart", "shop/db"): 10}
    assert rates(bench.poll()) == pytest.approx(expected)
