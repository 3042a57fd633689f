"""What reports become in Kindred: whose bytes they are, their price, and the edges."""

import msgspec
import pytest

from kindred.agent.protocol import Dropped, Health
from kindred.model.outside import CLIENTS
from kindred.model.traffic import NODE, OUTSIDE
from kindred.sandbox import objects
from kindred.scheduler.agents import controller
from kindred.scheduler.agents.tokens import Refused
from kindred.sources.agents.edges import MAX_PARTNERS
from kindred.sources.kubernetes.decode.kinds import decode
from kindred.sources.prometheus.learned import Learned
from testing.agents import report
from tests.agent.support import CART, MAIL, MB, MONTH, SERVICE, WEB, World
from tests.scheduler.rig import pod


def rates(traffic):
    return {(each.source, each.target): round(each.bytes_per_second) for each in traffic.edges}


def reasons(traffic):
    return {each.reason: each.nodes for each in traffic.problems}


def test_a_call_counts_once_with_its_price_and_the_model_beside_it(world):
    calls = [("10.0.1.1", f"10.0.{n}.2", SERVICE, n * MB) for n in (1, 2, 3)]
    seen_again = {"a2": [("10.0.1.1", "10.0.2.2", "", 2 * MB)]}
    masqueraded = {"b1": [("192.168.0.1", "10.0.3.2", "", 3 * MB)]}
    traffic = world.reports(a1=calls, **seen_again, **masqueraded)
    (edge,), (namespace,) = traffic.edges, traffic.namespaces
    figures = (6 * MB, 5 * MB, 3 * MB, 0, 3 * MONTH, 2 * MB, 2 * MONTH)
    for flow, names in (
        (edge, (WEB, CART)),
        (namespace, ("default", "")),
        (traffic.total, ("", "")),
    ):
        assert msgspec.structs.astuple(flow) == pytest.approx((*names, *figures))
    learned = world.edges[WEB, CART]
    assert (learned.bytes_per_second, learned.service) == (pytest.approx(6 * MB), CART)
    assert world.metric("measured_bytes_total", scope="cross_zone") == 90 * 3 * MB
    assert world.metric("measured_cross_zone_dollars_total") == pytest.approx(0.0027)
    assert world.metric("cross_zone_monthly_dollars", basis="modelled") == pytest.approx(2 * MONTH)
    assert (traffic.nodes, traffic.nodes_measured, traffic.problems) == (3, 3, ())


def test_both_families_of_a_pod_are_one_edge(world):
    flows = [("10.0.1.1", "10.0.3.2", "", 10), ("fd00::1", "fd00::3", "", 5)]
    assert rates(world.reports(a1=flows)) == {(WEB, CART): 15}


def test_a_call_straight_to_pods_takes_no_services_routing(world):
    world.load(objects.service(CART, spec={"trafficDistribution": "PreferSameNode"}))
    world.reports(a1=[("10.0.1.1", "10.0.3.2", "", MB)])
    assert (world.edges[WEB, CART].service, world.edges[WEB, CART].routing) == ("", "even")


def test_a_call_takes_the_service_that_it_passed(world):
    spec = {"clusterIP": "10.96.0.11", "clusterIPs": ["10.96.0.11"]}
    world.load(objects.service("basket", app="cart", spec=spec))
    world.reports(a1=[("10.0.1.1", "10.0.3.2", "10.96.0.11", MB)])
    assert world.edges[WEB, CART].service == "default/basket"


def test_a_reused_address_belongs_to_the_pod_that_had_it_then(world):
    flow = [("10.0.1.1", "10.0.2.2", "", 1000)]
    world.now += 30
    early = report([(*flow[0][:3], 30_000)], run="earlier")
    world.now += 10
    world.delete(pod("cart-2", "a2"))
    world.start("mail-1", "a2", "10.0.2.2")
    world.send("a1", early, age=10)
    assert rates(world.reports(4, a1=flow)).keys() == {(WEB, CART), (WEB, MAIL)}
    # The one report during which it changed hands is given to neither.
    assert world.metric("agent_dropped_total", what="uncertain_bytes") == 30_000
    assert world.metric("measured_bytes_total", scope="all") == 4 * 30_000


def test_an_address_goes_to_the_newer_pod_while_the_older_still_shows_it(world):
    world.start("mail-1", "a2", "10.0.2.2")
    world.now += 30
    world.delete(pod("cart-2", "a2"))
    assert rates(world.reports(a1=[("10.0.1.1", "10.0.2.2", "", 7)])) == {(WEB, MAIL): 7}


def test_room_held_for_a_move_takes_no_address(world):
    assert world.cache.reserve_replacement(world.ledger.pods["web-1"], "b1", 300)
    assert rates(world.reports(a1=[("10.0.1.1", "10.0.2.2", "", 7)])) == {(WEB, CART): 7}


def test_a_report_waits_for_the_watch_to_show_a_new_pod(world):
    world.now += 30
    world.send("a1", report([("10.0.1.9", "10.0.3.2", "", 500)]))
    world.take_in()
    world.start("mail-1", "a1", "10.0.1.9")
    world.now += controller.SETTLE_SECONDS
    world.take_in()
    assert world.metric("measured_bytes_total", scope="cross_zone") == 500


def test_a_pod_that_is_gone_is_no_partner_outside(world):
    world.delete(pod("cart-2", "a2"))
    world.now += 100
    assert world.reports(a1=[("10.0.1.1", "10.0.2.2", "", 7)]).edges == ()


def test_nor_is_one_that_may_have_gone_before_kindred_started(world):
    world.send("a1", report([("10.0.1.1", "10.0.2.99", "", 500)]), age=60)
    world.take_in()
    assert world.metric("agent_dropped_total", what="uncertain_bytes") == 500


def test_ends_that_are_no_pods(world):
    world.start("ingress-1", "a1", "192.168.0.1", hostNetwork=True)
    a1 = [
        ("10.0.1.1", "172.16.0.5", "", 1),  # A database in an unknown zone.
        ("10.0.1.1", "93.184.216.34", "", 2),
        ("10.0.1.1", "192.168.0.3", "10.96.0.1", 4),
        ("10.0.1.254", "10.0.1.2", "", 8),  # The kubelet's probes, from the bridge.
        ("93.184.216.34", "10.0.3.2", "192.168.0.1", 16),  # A node port sends it on to b1.
        ("192.168.0.1", "192.168.0.3", "", 32),  # A tunnel.
    ]
    b1 = [("192.168.0.1", "10.0.3.2", "", 16), ("192.168.0.1", "192.168.0.3", "", 32)]
    world.reports(1, {"addresses": ["10.0.1.254"]}, a1=a1)
    world.send("b1", report([(*each[:3], 0) for each in b1]))
    traffic = world.reports(3, {"addresses": ["10.0.1.254"]}, a1=a1, b1=b1)
    database = "outside:172.16.0.5"
    assert rates(traffic) == {
        (WEB, database): 1,
        (WEB, OUTSIDE): 2,
        (WEB, NODE): 4,
        (NODE, CART): 8,
        (CLIENTS, CART): 16,
    }
    total = traffic.total
    assert total.cross_zone_bytes_per_second == pytest.approx(4 + 16)
    assert total.unpriced_bytes_per_second == pytest.approx(1)
    assert world.edges.keys() == {(WEB, database), (CLIENTS, CART)}


@pytest.mark.parametrize("caller", ["10.0.2.2", "192.168.0.2", "93.184.216.34"])
def test_a_node_ports_hop_to_another_node_is_measured_and_modelled(world, caller):
    """From a pod, from a node or masqueraded, and from a load balancer."""
    world.load(objects.service(WEB, spec={"type": "NodePort"}))
    a1 = [("192.168.0.3", "10.0.1.1", "", 3 * MB)]
    traffic = world.reports(a1=a1, b1=[(caller, "10.0.1.1", "192.168.0.3", 3 * MB)])
    (edge,) = traffic.edges
    assert (edge.source, edge.target, edge.bytes_per_second) == (CLIENTS, WEB, 3 * MB)
    # The model has them enter through all six nodes, of which two are in that zone.
    assert (edge.monthly_cost, edge.modelled_monthly_cost) == pytest.approx((3 * MONTH, 2 * MONTH))


def test_calls_from_outside_that_go_straight_to_pods_have_no_price(world):
    world.load(objects.service(WEB, spec={"type": "LoadBalancer"}))
    (edge,) = world.reports(a1=[("93.184.216.34", "10.0.1.1", "", MB)]).edges
    assert (edge.monthly_cost, edge.modelled_monthly_cost) == (0, 0)


def test_a_host_port_adds_no_hop(world):
    assert world.reports(b1=[("10.0.1.1", "10.0.3.2", "192.168.0.3", MB)]).edges == ()


def test_a_database_is_priced_by_its_zone_and_followed_when_it_fails_over(world):
    def database(zone, address):
        return {
            "kind": "EndpointSlice",
            "metadata": {"name": "db", "labels": {"kubernetes.io/service-name": "db"}},
            "endpoints": [{"addresses": [address], "zone": zone}],
        }

    flows = [("10.0.1.1", "172.16.0.5", "10.96.0.20", MB)]
    world.load(objects.service("db", spec={"selector": None}), database("a", "172.16.0.5"))
    (edge,) = world.reports(a1=flows).edges
    assert (edge.target, edge.monthly_cost, edge.modelled_monthly_cost) == (
        "outside:default/db",
        0,
        0,
    )
    world.load(database("b", "172.16.1.5"))
    (edge,) = world.reports(13, a1=[("10.0.1.1", "172.16.1.5", "10.96.0.20", MB)]).edges
    assert world.edges.keys() == {(WEB, "outside:default/db")}
    assert (edge.monthly_cost, edge.modelled_monthly_cost) == pytest.approx((MONTH, MONTH))


def test_an_address_outside_is_remembered_while_quiet_but_not_once_replaced(world):
    world.reports(a1=[("10.0.1.1", "172.16.0.5", "", MB)])
    world.reports(13, a1=[])
    assert world.edges.keys() == {(WEB, "outside:172.16.0.5")}
    world.reports(13, a1=[("10.0.1.1", "172.16.1.5", "", MB)])
    assert world.edges.keys() == {(WEB, "outside:172.16.1.5")}


def test_a_workload_has_only_its_largest_partners(world):
    world.reports(a1=[("10.0.1.1", f"172.16.0.{n}", "", n) for n in range(1, 201)])
    assert world.edges.keys() == {(WEB, f"outside:172.16.0.{200 - n}") for n in range(MAX_PARTNERS)}


def test_silence_is_not_taken_for_no_traffic(world):
    world.start("web-2", "b1", "10.0.3.1")
    traffic = world.reports(a1=[("10.0.1.1", "10.0.1.2", SERVICE, MB)], a2=[])
    assert (rates(traffic), reasons(traffic)) == ({(WEB, CART): MB}, {"missing": ("b1",)})
    assert world.edges[WEB, CART].weight == pytest.approx(2 * MB)
    for flows in ({"a2": []}, {}):
        traffic = world.reports(20, **flows)
        assert world.edges[WEB, CART].weight > MB / 2
    assert (traffic.window_seconds, traffic.nodes_measured) == (0, 0)
    assert world.metric("cross_zone_monthly_dollars", basis="measured") is None


def test_a_caller_that_moves_to_a_new_node_does_not_count_twice(world):
    world.reports(12, a1=[("10.0.1.1", "10.0.2.2", "", MB)], a2=[], b1=[])
    world.add_node("b2", "192.168.0.4")
    world.delete(pod("web-1", "a1"))
    world.start("web-2", "b2", "10.0.4.1")
    for _ in range(5):
        traffic = world.reports(1, a1=[], a2=[], b1=[], b2=[("10.0.4.1", "10.0.2.2", "", MB)])
        assert rates(traffic) == {(WEB, CART): MB}


def test_repeated_missed_and_invalid_reports_and_what_agents_dropped(world):
    flows, dropped = [("10.0.1.1", "10.0.1.2", "", 10)], Dropped(events=1, connections=2, bytes=3)
    for run, sequence in (("x", 1), ("x", 1), ("x", 4), ("y", 1)):
        world.send("a1", report(flows, run=run, sequence=sequence, dropped=dropped), age=9)
    for bad in ({"seconds": float("nan")}, {"seconds": 0}, {"sequence": -1}, {"addresses": [1]}):
        world.send("a1", report(**bad), age=9)
    assert reasons(world.poll())["dropping"] == ("a1",)
    results = {r: world.metric("agent_reports_total", result=r) for r in ("repeated", "invalid")}
    assert results == {"repeated": 1, "invalid": 4}
    assert world.metric("measured_bytes_total", scope="all") == 30
    for what, count in {"reports": 2, "events": 3, "connections": 6, "bytes": 9}.items():
        assert world.metric("agent_dropped_total", what=what) == count


def test_agents_keep_their_reports_while_kindred_cannot_use_them(world, monkeypatch):
    world.current = False
    with pytest.raises(Refused, match="not current"):
        world.send("a1", report())
    world.current = True
    monkeypatch.setattr(controller, "MAX_QUEUED_BYTES", 400)
    world.send("a1", report())
    with pytest.raises(Refused, match="too many reports"):
        world.send("a1", report([("10.0.1.1", "10.0.1.2", "", 10)] * 10))


@pytest.mark.parametrize(
    ("health", "size", "reason"),
    [
        (Health(link_bytes=30 * MB, tracked_bytes=MB), 1, "bypassed"),
        (Health(link_bytes=30 * MB, tracked_bytes=MB), 0, "uncounted"),
        (Health(link_bytes=30 * MB, accounting=False), 0, "no_accounting"),
        (Health(events=False), 1, "no_events"),
        (Health(link_bytes=30 * MB, tracked_bytes=15 * MB), 1, None),
        (Health(link_bytes=9000), 1, None),
    ],
)
def test_each_fault_of_connection_tracking_is_named(world, health, size, reason):
    world.reports(1, a2=[], b1=[])
    traffic = world.reports(1, {"health": health}, a1=[("10.0.1.1", "10.0.1.2", "", size)])
    assert reasons(traffic) == ({reason: ("a1",)} if reason else {})
    assert all((WEB in each.message) == (reason == "uncounted") for each in traffic.problems)


def test_after_a_restart_routing_waits_for_the_agents_but_not_for_ever(world):
    service = objects.service(CART, spec={"trafficDistribution": "PreferClose"})
    owned = {"manager": "kindred-routing", "fieldsV1": {"f:spec": {"f:trafficDistribution": {}}}}
    service["metadata"] |= {"namespace": "default", "managedFields": [owned]}
    world.state.index.put(decode("Service", msgspec.json.encode(service)))
    assert world.measuring.polled
    world.measuring.polled = False
    world.poll()
    assert not world.measuring.polled
    world.now += 180
    world.poll()
    assert world.measuring.polled


def test_the_history_is_among_what_replicas_share(world):
    world.reports(a1=[("10.0.1.1", "10.0.1.2", SERVICE, MB)])
    standby = World()
    standby.collector.learned = Learned.decode(world.collector.learned.encode())
    standby.poll()
    assert standby.edges[WEB, CART] == world.edges[WEB, CART]


def test_many_new_nodes_do_not_inflate_the_old_ones_rates(world):
    calls, new = [("10.0.1.1", "10.0.3.2", "", MB)], {f"b{n}": [] for n in range(2, 7)}
    world.reports(12, a1=calls, a2=[], b1=[])
    for name in new:
        world.add_node(name, f"192.168.1.{name[1]}")
    for _ in range(5):
        assert rates(world.reports(1, a1=calls, a2=[], b1=[], **new)) == {(WEB, CART): MB}


def test_nor_does_a_new_pool_that_takes_the_place_of_the_old(world):
    world.reports(12, a1=[("10.0.1.1", "10.0.3.2", "", MB)])
    world.add_node("a3", "192.168.0.4")
    world.start("web-2", "a3", "10.0.4.1")
    for _ in range(8):
        assert rates(world.reports(1, a3=[("10.0.4.1", "10.0.3.2", "", MB)])) == {(WEB, CART): MB}


def test_an_agent_that_starts_late_is_not_understated(world):
    world.reports(3, a2=[])
    traffic = world.reports(4, a1=[("10.0.1.1", "10.0.3.2", "", MB)], a2=[], b1=[])
    assert rates(traffic) == {(WEB, CART): MB}


def test_an_address_that_takes_over_has_the_old_ones_bytes_at_once(world):
    old, new = ([("10.0.1.1", f"172.16.{n}.5", "", MB)] for n in (0, 1))
    world.reports(100, a1=old)
    world.reports(13, a1=new)
    assert world.edges[WEB, "outside:172.16.1.5"].bytes_per_second == pytest.approx(MB)


def test_a_quiet_address_is_not_taken_as_replaced_by_a_steady_one(world):
    database, cache = (("10.0.1.1", f"172.16.{n}.5", "", MB) for n in (0, 1))
    world.reports(30, a1=[database, cache])
    world.reports(13, a1=[cache])
    assert (WEB, "outside:172.16.0.5") in world.edges
