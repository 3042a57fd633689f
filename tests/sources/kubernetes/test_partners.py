"""How partners outside the cluster get their names and zones."""

import pytest

from kindred.model.errors import InputError
from kindred.model.graph import Edge, Graph
from kindred.model.outside import CLIENTS, Subnet, Zone, outside_key
from kindred.sandbox import objects
from kindred.sources.files.subnets import read_subnets
from tests.scheduler.rig import Rig, pod
from tests.sources.kubernetes.support import loaded, remove, thing

SUBNETS = [
    Subnet("10.0.0.0/8", Zone("", "wide")),
    Subnet("10.0.2.0/24", Zone("", "b")),
    Subnet("fd00:2::/64", Zone("eu", "b")),
]
DB = "outside:shop/db"


def service(key="shop/db", zone="", **spec):
    annotations = {"kindred/zone": zone} if zone else {}
    return thing("Service", key, metadata={"annotations": annotations}, spec=spec)


def slice_of(key, *endpoints):
    labels = {"kubernetes.io/service-name": key.partition("/")[2]}
    listed = [{"addresses": [address], **fields} for address, fields in endpoints]
    return thing("EndpointSlice", f"{key}-1", metadata={"labels": labels}, endpoints=listed)


def caller(needs="db", **fields):
    return objects.deployment("shop/orders", annotations={"kindred/depends-on": needs}, **fields)


def zones(graph):
    return {
        edge.target: [zone.name for zone, n in edge.outside.zones for _ in range(n)]
        if edge.outside.known
        else None
        for edge in graph.edges
    }


def measured(target, weight=1.0, source="shop/orders"):
    return Edge(source, target, weight, "measured", bytes_per_second=weight, evidence="agents")


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        ([service(zone="c"), slice_of("shop/db", ("10.0.2.5", {"zone": "a"}))], ["b"]),
        ([service(zone="c"), slice_of("shop/db", ("172.16.0.1", {"zone": "a"}))], ["a"]),
        ([service(zone="c"), slice_of("shop/db", ("10.0.2.5", {}))], ["b"]),
        ([service(zone="c"), slice_of("shop/db", ("172.16.0.1", {}))], ["c"]),
        ([service(), slice_of("shop/db", ("FD00:2::0:1", {}))], ["b"]),
        (
            [service(), slice_of("shop/db", ("172.16.0.1", {"zone": 1}), ("10.9.0.1", {}))],
            ["1", "wide"],
        ),
        ([service(), slice_of("shop/db", ("10.0.2.5", {}), ("172.16.0.1", {}))], None),
        (
            [
                service(),
                thing("Endpoints", "shop/db", subsets=[{"addresses": [{"ip": "10.0.2.5"}]}]),
            ],
            ["b"],
        ),
        ([service(zone="eu/c", externalName="db.example.com")], ["c"]),
        ([service(externalName="db.example.com", selector={"app": "orders"})], None),
        ([service(externalName="db.example.com"), objects.deployment("shop/db")], None),
        ([service()], None),
    ],
)
def test_the_zone_of_a_service(documents, expected):
    snapshot = loaded(caller(), *documents, subnets=SUBNETS).snapshot()
    assert (zones(snapshot.graph), snapshot.graph.notices) == ({DB: expected}, ())
    assert not snapshot.services["shop/db"].workloads


def test_services_that_stand_for_something_inside():
    pods = slice_of("shop/db", ("10.0.2.5", {"targetRef": {"kind": "Pod"}}))
    [notice] = loaded(caller(), service(), pods).snapshot().graph.notices
    assert "selects no workload" in notice.message
    [edge] = loaded(caller(), service(), objects.deployment("shop/db")).snapshot().graph.edges
    assert edge.target == "shop/db"

    index = loaded(caller(), service(externalName="pg.data.svc.cluster.local"))
    assert (index.graph.edges, len(index.graph.notices)) == ((), 1)
    index.load(objects.deployment("data/pg"))
    index.load(objects.service("data/pg"))
    assert [(edge.target, edge.service) for edge in index.graph.edges] == [("data/pg", "data/pg")]
    assert index.names.resolve("db", as_host=True).workloads == ("data/pg",)


def test_a_mention_gives_an_edge_only_if_the_zone_is_known():
    web = objects.deployment("shop/web")
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "DB_HOST", "value": "db"}]
    index = loaded(web, service(externalName="db.example.com"))
    assert zones(index.snapshot().graph) == {}
    index.load(service(zone="a", externalName="db.example.com"))
    assert zones(index.snapshot().graph) == {DB: ["a"]}


def test_measured_addresses_and_hosts_find_their_partner():
    machine = objects.node("n1")
    machine["status"]["addresses"] = [{"address": "10.0.0.9"}]
    index = loaded(
        caller(),
        machine,
        service(),
        slice_of("shop/db", ("172.17.1.1", {"zone": "a"}), ("8.8.4.4", {"zone": "a"})),
        service("shop/cache", zone="c", externalName="Cache.example.com."),
        subnets=SUBNETS,
    )
    names = ["172.17.1.1", "8.8.4.4", "cache.example.com", "10.0.2.7", "172.16.0.1", "other.test"]
    nowhere = ["10.0.0.9", "8.8.8.8", "169.254.0.1", "::1", "shop/gone"]
    edges = [measured(outside_key(name), 2) for name in names + nowhere]
    graph = index.located(Graph((*index.graph.edges, *edges)))
    assert zones(graph) == {
        DB: ["a", "a"],
        "outside:shop/cache": ["c"],
        "outside:10.0.2.7": ["b"],
        "outside:172.16.0.1": None,
        "outside:other.test": None,
    }
    assert [(e.weight, e.bytes_per_second) for e in graph.edges if e.target == DB] == [(4, 4)]
    assert index.located(graph) == graph


def test_another_teams_service_does_not_move_a_partner():
    both = [
        document
        for key, zone in (("shop/db", "a"), ("team/db", "b"))
        for document in (service(key), slice_of(key, ("10.0.1.1", {"zone": zone})))
    ]
    graph = loaded(*both).located(Graph((measured(outside_key("10.0.1.1")),)))
    assert zones(graph) == {DB: ["a"]}


def test_another_teams_service_claims_no_address_or_host():
    names = ["10.0.2.5", "172.16.0.1", "8.8.8.8", "db.example.com"]
    index = loaded(
        service("team/db", zone="c", clusterIP="10.96.0.9"),
        slice_of("team/db", *((address, {"zone": "c"}) for address in names[:3])),
        service("team/host", zone="c", externalName=names[3]),
        subnets=SUBNETS,
    )
    graph = index.located(Graph(tuple(measured(outside_key(name)) for name in names)))
    expected = {"10.0.2.5": ["b"], "172.16.0.1": None, "db.example.com": None}
    assert zones(graph) == {outside_key(name): found for name, found in expected.items()}
    # Whoever calls the Service takes its word, except against the operator's.
    called = index.partners.find(outside_key("172.16.0.1"), "shop", "10.96.0.9")
    assert (called.key, [zone.name for zone in called.zones]) == ("outside:team/db", [*"bcc"])


def test_calls_from_outside_pass_the_service_that_is_exposed():
    front = objects.service("shop/front", app="web", spec={"type": "LoadBalancer"})
    apps = [
        make(key)
        for make in (objects.deployment, objects.service)
        for key in ("shop/web", "shop/api")
    ]
    calls = [
        measured(f"shop/{n}", source=outside_key(f"10.0.0.{k}"))
        for n in ("web", "api")
        for k in "12"
    ]
    graph = loaded(front, *apps).located(Graph(tuple(calls)))
    assert [(e.source, e.target, e.weight, e.service) for e in graph.edges] == [
        (CLIENTS, "shop/api", 2, ""),
        (CLIENTS, "shop/web", 2, "shop/front"),
    ]


def test_a_failover_is_followed():
    index = loaded(caller(), service(), slice_of("shop/db", ("10.0.1.1", {"zone": "a"})))
    assert zones(index.snapshot().graph) == {DB: ["a"]}
    standby = ("10.0.2.1", {"zone": "b"})
    index.load(slice_of("shop/db", ("10.0.1.1", {"conditions": {"ready": False}}), standby))
    assert zones(index.snapshot().graph) == {DB: ["b"]}
    remove(index, slice_of("shop/db"))
    assert zones(index.snapshot().graph) == {DB: None}


def test_the_service_keeps_the_caller_of_an_unknown_partner_where_it_ran_last():
    rig = Rig()
    rig.load(*(objects.node(name, zone=name) for name in ("n1", "n2", "n3")))
    rig.load(objects.deployment("web"), objects.deployment("log"))
    rig.load(pod("web-1", "n1"), pod("web-2", "n2"), pod("log-1", "n3"))
    edges = [
        measured(outside_key("10.0.0.1"), 30, "default/web"),
        measured("default/log", 1, "default/web"),
    ]
    rig.cache.set_measured(Graph(tuple(edges)), rig.ledger.load)
    for name, node in (("web-1", "n1"), ("web-2", "n2")):
        rig.delete(pod(name, node))
        rig.cache.refresh(force=True)
    rig.load(objects.service("web"), pod("web-3"))
    rig.choose(pod("web-3"))
    assert rig.placement("web") == {"n2": 1}


def test_a_file_of_subnets(tmp_path):
    def read(text):
        (tmp_path / "subnets.csv").write_text(text)
        return read_subnets(tmp_path / "subnets.csv")

    assert read("CidrBlock;AvailabilityZone\n10.0.2.9/24;b\nFD00:2::/64;eu/b\n") == (*SUBNETS[1:],)
    for row, cause in (("10.0.2,b", "is not a range"), ("10.0.2.0/24,c", "has another zone")):
        with pytest.raises(InputError, match=f"subnets.csv, line 3: .*{cause}"):
            read(f"subnet,zone\n10.0.2.0/24,b\n{row}\n")
