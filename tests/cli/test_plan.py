"""`kindred plan` and `kindred graph`, as their users run them."""

import json
import shlex
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from kindred.planner.strategies import STRATEGIES
from kindred.sandbox import objects
from tests.cli.support import QUICK, running

NODES = [objects.node(f"n{n}", cpu="1", memory="4Gi", zone=f"z{n}") for n in (1, 2)]


def shop(replicas=2):
    calls = {"kindred/depends-on": "cart=4"}
    return [
        objects.deployment("shop/web", replicas=replicas, annotations=calls),
        objects.deployment("shop/cart", replicas=replicas),
        objects.service("shop/cart"),
    ]


def test_version_1_of_the_plan(plan, write):
    traffic = write("source,target,weight,bytes_per_second\nweb,cart,9,1000000\n", "calls.csv")
    big = objects.deployment("shop/big", cpu="2")
    document = plan([*NODES, *shop(), big], "--traffic", traffic, "--cloud", "aws")
    # Half of 1 MB/s crosses, which is 1,314 GB a month at two cents.
    half = {"share": 0.5, "workload": "shop/cart", "workloads": 2}
    even = {
        "delivered_node": 0.5,
        "delivered_zone": 0.5,
        "peak_endpoint_load": 1,
        "local_node": 0.5,
        "local_zone": 0.5,
        "nodes": 2,
        "node_cost": 62.16,
        "traffic_cost": 26.28,
        "monthly_cost": 88.44,
        "cross_node_bytes_per_second": 500_000,
        "cross_zone_bytes_per_second": 500_000,
        "workloads_on_one_node": 0,
        "exposure": {"node": half, "zone": half, "single_replicas": 0},
        "unplaced_pods": 1,
    }
    local = even | {"local_node": 1, "local_zone": 1, "monthly_cost": 62.16}
    local |= {"delivered_node": 1, "delivered_zone": 1}
    local |= {"traffic_cost": 0, "cross_node_bytes_per_second": 0, "cross_zone_bytes_per_second": 0}
    together = {"nodes": 1, "node_cost": 31.08, "monthly_cost": 31.08, "workloads_on_one_node": 2}
    whole = half | {"share": 1}
    together["exposure"] = {"node": whole, "zone": whole, "single_replicas": 0}
    assert document["settings"].pop("steps") > 0
    nothing = {"dollars": 0, "node_gain": 0, "zone_gain": 0}
    assert document.pop("summary") == {
        "known": {
            "workloads": 3,
            "workloads_with_traffic": 2,
            "pods": 5,
            "pods_with_traffic": 4,
            "pods_with_requests": 5,
            "with_bytes": 1,
            "from_agents": False,
            "unpriced": {},
            "uncounted": {},
            "enough_traffic": True,
            "enough_requests": True,
        },
        "today": {"nodes": 62, "fees": 26, "total": 88},
        "saving": {
            "routing": {"dollars": 26, "node_gain": 0.5, "zone_gain": 0.5},
            "placement": nothing,
            "extra_pods": nothing,
            "nodes_removed": 0,
            "total": 26,
            "bill": {"nodes": 62, "fees": 0, "total": 62},
        },
        "after": local,
        "needs_routing": True,
        "namespaces_to_route": ["shop"],
        "namespaces_to_place": [],
        "nodes": {
            "at_peak": None,
            "left_out_at_peak": 0,
            "to_remove": [],
            "needed_at_peak": [],
            "protected": [],
            "to_add": [],
            "guessed": False,
        },
        "free_alternative": {
            "traffic_distribution": "PreferClose",
            "figures": local,
            "dollars": 26,
            "overloaded": 0,
        },
        "prices": {
            "cloud": "aws",
            "cpu_month": 20.2342,
            "gib_month": 2.711,
            "nodes_with_own_price": 0,
            "virtual_nodes": 0,
            "between_zones": [0.02, 0.02],
            "between_regions": None,
        },
    }
    assert document == {
        "version": 1,
        "settings": {
            "strategy": "kindred",
            "goal": "traffic",
            "routing": "auto",
            "max_share": None,
            "max_endpoint_load": 1.5,
            "extra_pods": 0,
            "seed": 0,
            "interrupted": False,
        },
        "cluster": {"nodes": 2, "zones": 2, "workloads": 3, "pods": 5, "edges": 1},
        "baseline": "modelled",
        "before": even,
        "after": even,
        "moves": 0,
        "alternatives": {
            "actual_routing": None,
            "with_patches": local,
            "managed_routing": local,
            "local_first": local,
            "no_spread_rule": local | together,
            "all_movable": None,
            "any_node": None,
            "no_extra_pods": None,
        },
        "managed_services": {},
        "namespaces_to_label": ["shop"],
        "patches": [
            {
                "service": "shop/cart",
                "traffic_distribution": "PreferSameNode",
                "peak_load": 1,
                "command": "kubectl -n shop patch service/cart "
                """-p '{"spec":{"trafficDistribution":"PreferSameNode"}}'""",
            }
        ],
        "withheld_patches": [],
        "staying": [],
        "unsafe_routings": [],
        "imbalances": [],
        "replica_advice": [],
        "extra_pods": {},
        "crossing": [
            {
                "source": "shop/web",
                "target": "shop/cart",
                "origin": "measured",
                "routing": "even",
                "share": 1,
                "leaves_node": 0.5,
                "leaves_zone": 0.5,
            }
        ],
        "placement": {"shop/cart": {"n1": 1, "n2": 1}, "shop/web": {"n1": 1, "n2": 1}},
        "unplaced": {"shop/big": 1},
        "unplaced_reasons": {"shop/big": "2 nodes: not enough cpu"},
        "measured": None,
        "assumptions": [],
        "warnings": [],
    }


def test_version_1_of_the_graph(kindred, write):
    document = json.loads(kindred("graph", write(shop()), "-o", "json").out)
    assert "kindred/depends-on" in document["edges"][0].pop("evidence")
    edge = {"source": "shop/web", "target": "shop/cart", "weight": 4, "origin": "declared"}
    assert document == {
        "version": 1,
        "workloads": ["shop/cart", "shop/web"],
        "edges": [edge | {"routing": "even", "bytes_per_second": None, "age_seconds": None}],
        "warnings": [],
    }


def test_traffic_without_a_unit_has_no_price(plan, kindred, write):
    assert plan([*NODES, *shop()])["after"]["traffic_cost"] is None
    table = kindred("plan", write([*NODES, *shop()]), *QUICK).out
    # Half of the traffic would stop crossing: 131,400 GB a month, at a cent.
    assert "on top of that bill. Each 100 MB/s of it would save $1,314 a month." in table
    assert "Cross-zone fees" not in table
    assert "Before (modelled)" in table
    assert "service/cart -p" in table


def test_assumed_routing_is_set_beside_the_real_one(plan):
    document = plan([*NODES, *shop()], "--routing", "local")
    assert document["after"]["local_node"] == 1
    assert document["alternatives"]["actual_routing"]["local_node"] == 0.5


def test_running_pods_are_the_baseline_and_move_if_it_pays(plan):
    items = [*NODES, *shop(1), running("web", "n1"), running("cart", "n2")]
    document = plan(items)
    assert (document["baseline"], document["moves"]) == ("running", 1)
    assert (document["before"]["local_node"], document["after"]["local_node"]) == (0, 1)
    assert set(document["alternatives"].values()) == {None}
    assert plan(items, "--move-cost", "100")["moves"] == 0
    assert plan(items[:-1])["baseline"] == "mixed"


def test_pods_from_a_dump_without_nodes_are_placed_afresh(plan):
    document = plan([*shop(1), running("web", "gone")], "--nodes", "1")
    assert (document["baseline"], document["moves"]) == ("modelled", 0)
    assert document["placement"] == {"shop/cart": {"node-1": 1}, "shop/web": {"node-1": 1}}


def test_a_daemon_set_takes_room_on_the_nodes_it_selects(plan):
    selector = {"nodeSelector": {"topology.kubernetes.io/zone": "z1"}}
    agent = objects.deployment("ops/agent", cpu="600m", spec=selector) | {"kind": "DaemonSet"}
    document = plan([*NODES, agent, objects.deployment("shop/web", replicas=3, cpu="500m")])
    assert document["placement"] == {"ops/agent": {"n1": 1}, "shop/web": {"n2": 2}}
    assert (document["unplaced"], document["after"]["nodes"]) == ({"shop/web": 1}, 1)


@pytest.mark.parametrize(
    ("flags", "stated"),
    [
        ([], "8 nodes of 4 CPU and 16 GiB in 1 zone"),
        (["--zones", "3"], "9 nodes of 4 CPU and 16 GiB in 3 zones"),
        (["--nodes", "20", "--node-size", "2x8"], "20 nodes of 2 CPU and 8 GiB"),
        (["--node-size", "7500m, 512Mi"], "4 nodes of 7.5 CPU and 0.5 GiB"),
    ],
)
def test_assumed_nodes_are_stated(plan, flags, stated):
    document = plan([objects.deployment("shop/web", replicas=20, cpu="1")], *flags)
    assert stated in document["assumptions"][0]
    assert document["unplaced"] == {}


def pod_term(app):
    return {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}


def test_assumed_nodes_hold_a_large_pod_and_replicas_that_must_part(plan):
    apart = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [pod_term("db")]}
    }
    db = objects.deployment("db", replicas=5, spec={"affinity": apart})
    document = plan([db, objects.deployment("big", cpu="6")])
    assert "5 nodes of 8 CPU and 32 GiB" in document["assumptions"][0]
    assert document["unplaced"] == {}
    assert plan([objects.deployment("typo", cpu="500")])["unplaced"] == {"default/typo": 1}


def test_before_spreads_pods_without_requests_as_the_scheduler_does(plan):
    items = [objects.deployment(f"app{n}", replicas=2) for n in range(9)]
    for item in items:
        del item["spec"]["template"]["spec"]["containers"][0]["resources"]
    document = plan(items, "--nodes", "6")
    assert document["before"]["nodes"] == 6
    assert "missing in 9 workloads" in document["assumptions"][1]


def test_no_saving_is_claimed_that_pod_affinity_already_gives(plan):
    wish = [{"weight": 100, "podAffinityTerm": pod_term("cart")}]
    near = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}
    calls = {"kindred/depends-on": "cart"}
    web = objects.deployment("web", annotations=calls, spec={"affinity": near})
    for seed in "0123":
        document = plan([web, objects.deployment("cart")], "--seed", seed)
        assert document["before"]["local_node"] == document["after"]["local_node"] == 1


def test_no_share_of_traffic_is_printed_when_no_edge_has_both_ends(kindred, write):
    items = shop()
    items[1]["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "elsewhere"}
    printed = kindred("plan", write(items), *QUICK).out
    assert "No edge has pods at both ends" in printed
    assert "on its node" not in printed.lower()


def test_the_version_is_printed(kindred):
    assert kindred("--version").out == f"kindred {version('kindred')}\n"


def test_least_cost_takes_the_cheap_node(plan, write):
    prices = write("node,price\nn1,90\nn2,30\n", "prices.csv")
    document = plan([*NODES, *shop(1)], "--goal", "cost", "--node-prices", prices)
    assert (document["before"]["monthly_cost"], document["after"]["monthly_cost"]) == (120, 30)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_can_be_chosen(plan, strategy):
    document = plan([*NODES, *shop(), running("web", "n1")], "--strategy", strategy)
    assert document["settings"]["strategy"] == strategy
    assert [sum(counts.values()) for counts in document["placement"].values()] == [2, 2]


def tangle(count):
    return [
        objects.deployment(
            f"shop/w{n}",
            replicas=2 + n % 3,
            cpu="300m",
            annotations={"kindred/depends-on": f"w{n // 2}={n}, w{(n * 7 + 1) % count}"},
        )
        for n in range(count)
    ]


def test_the_printed_seed_and_steps_give_the_same_report(kindred, write):
    command = ("plan", write(tangle(8)), "--seed", "5", "-o", "json")
    # Far more time than it needs, so that a busy machine skips no step.
    timed = json.loads(kindred(*command, "--budget", "100").out)
    assert json.loads(kindred(*command, "--steps", str(timed["settings"]["steps"])).out) == timed


def test_ctrl_c_gives_the_best_so_far(write):
    command = [sys.executable, "-c", "from kindred.cli.main import main; main()", "plan", "-"]
    with (
        Path(write(tangle(60))).open() as manifests,
        subprocess.Popen(
            [*command, "--steps", str(10**13), "-o", "json"],
            stdin=manifests,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        try:
            assert any("Ctrl-C" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            document = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert (process.returncode, document["settings"]["interrupted"]) == (0, True)
    assert (len(document["placement"]), document["unplaced"]) == (60, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-share", "0"], "--max-share"),
        (["--max-share", "nan"], "--max-share"),
        (["--move-cost", "-1"], "--move-cost"),
        (["--extra-pods", "-1"], "--extra-pods"),
        (["--budget", "inf"], "--budget"),
        (["--strategy", "best"], "one of kindred, "),
        (["--node-size", "big"], "such as 4x16Gi"),
        (["--node-size", "0x8"], "such as 4x16Gi"),
        (["--nodes", "2", "--zones", "3"], "--zones"),
        (["--nodes", "5001"], "limit of 5,000"),
        (["--traffic", "missing.csv"], "missing.csv: No such file"),
    ],
)
def test_a_bad_flag_exits_2(kindred, write, flags, message):
    output = kindred("plan", write(shop()), "-o", "json", *flags, status=2)
    assert message in output.err
    assert output.out == ""


def test_more_pods_than_a_cluster_can_hold_are_refused(kindred, write):
    assert "limit of 150,000 pods" in kindred("plan", write(shop(2 * 10**9)), status=2).err


def test_described_nodes_do_not_silently_replace_real_ones(kindred, write):
    assert "no Node objects" in kindred("plan", write(NODES + shop()), "--nodes", "9", status=2).err


def test_a_misspelt_dependency_is_reported_with_its_line(kindred, write):
    web = objects.deployment("shop/web", annotations={"kindred/depends-on": "crat"})
    path = write(f"# The shop\n\n{yaml.safe_dump_all([web, *shop()[1:]])}")
    error = kindred("graph", path).err
    assert f"{path}, line 3: shop/web" in error
    assert "did you mean 'cart'" in error


@pytest.mark.parametrize("command", [("graph",), ("plan", *QUICK)])
def test_names_cannot_steer_the_terminal(kindred, write, command):
    name = "[bold]:smile:\x1b[2J"
    hostile = objects.deployment(f"shop/{name}", annotations={"kindred/depends-on": "cart, x"})
    output = kindred(*command, write([*NODES, *shop(), hostile]))
    assert r"[bold]:smile:\x1b[2J" in output.out
    assert "\x1b" not in output.out + output.err


def test_a_live_cluster_gives_the_same_plan_as_its_dump(cluster, kindred, plan, write):
    pods = [running("web", "n1"), running("cart", "n2")]
    for item in [objects.namespace("shop"), *NODES, *shop(1), *pods]:
        cluster.api.create(item)
    kubeconfig = ("--kubeconfig", str(cluster.kubeconfig))
    kinds = "nodes,deployments,services,pods"
    get = [cluster.program("kubectl"), *kubeconfig, "get", kinds, "-n", "shop", "-o", "yaml"]
    get += ["--cache-dir", cluster.directory / "kubectl"]
    dump = subprocess.check_output(get, text=True)
    live = json.loads(kindred("plan", *kubeconfig, "-o", "json", *QUICK).out)
    assert (live["baseline"], live["moves"], live["after"]["local_node"]) == ("running", 1, 1)
    assert live == plan(dump)
    scaled = plan([shop(3)[0]], *kubeconfig)
    assert [sum(counts.values()) for counts in scaled["placement"].values()] == [1, 3]
    assert subprocess.check_output(get, text=True) == dump
    printed = kindred("plan", write(shop(3)), *kubeconfig, *QUICK).out
    commands = [
        line.split() for line in printed.splitlines() if line.lstrip().startswith("kubectl")
    ]
    assert {words[1] for words in commands} == {f"--kubeconfig={cluster.kubeconfig}"}
    assert {"label", "patch"} <= {word for words in commands for word in words}


@pytest.mark.parametrize(("mode", "removed"), [("Auto", True), ("Disabled", False)])
def test_a_patch_removes_the_annotation_that_would_override_it(kindred, write, mode, removed):
    *workloads, service = shop()
    key = "service.kubernetes.io/topology-mode"
    service["metadata"]["annotations"] = {key: mode}
    output = kindred("plan", write([*workloads, service]), "-o", "json", *QUICK).out
    [patch] = json.loads(output)["patches"]
    body = json.loads(shlex.split(patch["command"])[-1])
    assert body.pop("spec") == {"trafficDistribution": "PreferSameNode"}
    assert body == ({"metadata": {"annotations": {key: None}}} if removed else {})


def test_described_nodes_have_room_for_ephemeral_storage(plan):
    web = objects.deployment("shop/web", replicas=3, limits={"ephemeral-storage": "50Gi"})
    assert plan([web], "--nodes", "1")["placement"] == {"shop/web": {"node-1": 3}}


def test_a_pairs_own_price_reaches_the_fees(plan, write):
    traffic = write("source,target,bytes_per_second\nweb,cart,1000000\n", "calls.csv")
    prices = write("from,to,price_per_gb\nz2,z1,0.09\n", "links.csv")
    document = plan([*NODES, *shop()], "--traffic", traffic, "--distances", prices)
    # Half of 1 MB/s crosses, which is 1,314 GB a month.
    assert document["after"]["traffic_cost"] == pytest.approx(1314 * 0.09)
