"""A running Kindred: its routes, metrics and Events, and the commands that talk to a cluster."""

import json
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kindred.sandbox import objects
from kindred.sandbox.programs import program
from tests.released import scenario
from tests.released.support import (
    TOKEN,
    call,
    calling,
    free_address,
    get,
    has,
    holds,
    redis_server,
    until,
)

# Each name, its labels, and the values that they have from the start.
METRICS = """
requests_total verb=filter outcome=narrowed
request_duration_seconds_bucket verb=filter le
slots_total result=hit,miss
plan_wait_seconds_total
plan_age_seconds
planning_duration_seconds_bucket round=quick le
replicas_waiting
replicas_unplaced
local_traffic_ratio scope=node,zone
places_held
places_expired_total
groups_waiting
nodes
pods
graph_edges
notices reason=BadWeight,UnknownDependency,BadSetting
watch_problems
nodes_measured
nodes_hot
query_up query
query_age_seconds query
measurement_problems
leader
store_up
store_failures_total
store_ignored_total reason=corrupt,oversized,version
store_bytes part=plan,cooldowns,decisions,learned,searches
cache_lookups_total cache=plans,prometheus result=hit,miss
cache_bytes cache=plans,prometheus
rebalance_moves_total result=moved,skipped,elsewhere,not_ready,dry_run
events_total result=sent,failed,dropped
errors_total part=scoring,planner,measuring,groups,rebalancer,events,upkeep
"""
CALLS = (
    'label_replace(label_replace(vector(5), "source", "shop/web", "", ""), '
    '"target", "shop/db", "", "")'
)
REFUSED = "refused"


def refuse_changes(api):
    """In one namespace, pods may be made but neither changed nor evicted."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": REFUSED}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"]}
    rules = [
        rule | {"operations": ["UPDATE"], "resources": ["pods"]},
        rule | {"operations": ["CREATE"], "resources": ["pods/eviction"]},
    ]
    # A pod that has no gate may still be annotated.
    expression = (
        f"request.namespace != '{REFUSED}' "
        "|| request.operation == 'UPDATE' && !has(oldObject.spec.schedulingGates)"
    )
    spec = {
        "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": expression}],
    }
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    spec = {"policyName": REFUSED, "validationActions": ["Deny"]}
    api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec})


@pytest.fixture(scope="module")
def world(control_plane):
    cluster, status, prometheus = control_plane, free_address(), free_address()
    (config := cluster.directory / "released.yaml").write_text("{}")
    flags = [f"--config.file={config}", f"--storage.tsdb.path={cluster.directory / 'released'}"]
    try:
        with redis_server() as (redis, _):
            refuse_changes(cluster.api)
            flags += [f"--web.listen-address={prometheus}"]
            cluster.start("prometheus", [program("prometheus"), *flags])
            cluster.start_controller_manager()
            kubelet = cluster.start_kubelet()
            measuring = [f"--prometheus-url=http://{prometheus}", f"--requests-query={CALLS}"]
            flags = [*measuring, "--poll-interval=1", f"--redis-url={redis}", "--max-share=1"]
            flags += [f"--status-listen={status}", "--budget=0"]
            flags += ["--rebalance=dry-run", "--rebalance-interval=0.5"]
            kindred = cluster.start_kindred(*flags, env={"KINDRED_DEBUG_TOKEN": TOKEN})
            cluster.start_scheduler(scenario.patient(kindred.url))
            spaces = ("shop", "moved", REFUSED, "stuck")
            scenario.apart(
                cluster,
                *(calling(f"{space}/web", "db", replicas=2) for space in spaces),
                calling("surged/web", "db", annotations={"kindred/surge": "true"}),
            )
            mistakes = {"annotations": {"kindred/max-share": "7"}}
            cluster.api.create(calling("shop/typo", "db=high, absent", replicas=0, **mistakes))
            yield SimpleNamespace(
                api=cluster.api,
                url=kindred.url,
                status=f"http://{status}",
                kubelet=kubelet,
                cluster=["--kubeconfig", cluster.write_kubeconfig("own", token=cluster.token)],
                measuring=measuring,
            )
    finally:
        cluster.reset()


def await_event(world, space, reason, kind="Normal"):
    fields = f"reason={reason},type={kind}"
    return until(lambda: world.api.list("Event", space, fields=fields), f"the Event {reason}")[0]


def test_who_gets_in(world):
    for route in ("/healthz", "/readyz", "/metrics"):
        assert call("GET", world.status + route).status_code == 200
    assert "<html" in call("GET", world.url).text
    plan = f"{world.status}/debug/plan"
    assert call("GET", plan).status_code == 401
    assert get(plan, auth=("me", TOKEN))
    assert get(plan, headers={"Authorization": f"Bearer {TOKEN}"})
    assert call("POST", f"{world.url}/filter", headers={"Origin": "null"}).status_code == 403


def test_the_verbs(world):
    def post(verb, body):
        return call("POST", f"{world.url}/{verb}", json=body).json()

    pod = world.api.create(objects.pod("shop/by-hand", scheduler="nobody"))
    names, nodes = ["n1", "n2"], {"items": world.api.list("Node")}
    assert post("filter", {"Pod": pod, "NodeNames": names})["NodeNames"] == names
    assert len(post("filter", {"Pod": pod, "Nodes": nodes})["Nodes"]["items"]) == 2
    for score in post("prioritize", {"Pod": pod, "NodeNames": names}):
        has(score, "Host Score")
    victims = {"NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "a"}], "NumPDBViolations": 0}}}
    holds(post("preempt", {"Pod": pod, **victims}), victims)
    binding = {"PodName": "by-hand", "PodNamespace": "shop", "PodUID": pod["metadata"]["uid"]}
    assert not post("bind", binding | {"Node": "n1"}).get("Error")
    assert world.api.get("Pod", "shop/by-hand")["spec"]["nodeName"] == "n1"
    assert post("bind", binding | {"Node": "n2"})["Error"]
    refusal = call("POST", f"{world.url}/filter", content="{")
    assert (refusal.status_code, bool(refusal.json()["Error"])) == (400, True)
    text = call("GET", f"{world.url}/metrics").text
    for outcome in ("other_scheduler", "bound", "failed", "bad_request"):
        assert f'outcome="{outcome}"' in text


def test_the_debug_routes(world):
    def debug(route):
        return get(f"{world.url}/debug/{route}")

    until(lambda: any(e["origin"] == "measured" for e in debug("graph")["edges"]), "traffic")
    has(found := debug("nodes"), "usage queries problems")
    has(found["nodes"][0], "name zone taints allocatable requested workloads load estimated")
    holds(found["nodes"][0], {"allocatable": {"cpu": 4000}, "workloads": {"shop/web": 2}})
    has(found["queries"][0], "query unmatched")
    has(found := debug("graph"), "queries problems")
    has(found["edges"][0], "source target weight origin routing evidence age_seconds")
    assert until(lambda: debug("graph")["notices"], "the mistakes")[0]["reason"]
    has(found := debug("plan"), "waiting unplaced current")
    assert found["placement"]["shop/web"] == {"n1": 2}
    for when in ("now", "planned"):
        has(found["local_traffic"][when], "node zone")
    (decision,) = debug("decisions?limit=1")["decisions"]
    has(decision, "pod workload node bound planned reason time")
    has(debug("rebalance"), "state moves slots staying")
    found = debug("cache")
    has(found["leadership"], "leading lease holder problem")
    has(found["store"], "address prefix up problem writing failures fenced ignored")
    has(found["shared"]["plan"], "bytes reads writes")
    for cache in ("plans", "prometheus"):
        has(found["caches"][cache], "hits misses entries bytes")


def test_the_metrics(world):
    def scrape():
        families = text_string_to_metric_families(call("GET", f"{world.url}/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        late = {"kindred_query_age_seconds", "kindred_planning_duration_seconds_bucket"}
        return late <= {sample.name for sample in samples} and samples

    world.api.create(scenario.waiting())
    samples = until(scrape, "a reply from Prometheus, and a planning round")
    world.api.delete("Deployment", "shop/later")
    has([sample.name for sample in samples], "process_cpu_seconds_total")
    for name, *labels in map(str.split, METRICS.strip().splitlines()):
        found = [sample.labels for sample in samples if sample.name == f"kindred_{name}"]
        assert found, name
        for label, _, values in (one.partition("=") for one in labels):
            has([one[label] for one in found], values.replace(",", " "))


def test_explain(world, kindred):
    name = world.api.list("Pod", "shop", labels="app=web")[0]["metadata"]["name"]
    found = kindred("explain", f"shop/{name}", "--url", world.url, "-o", "json").json()
    holds(found, {"pod": f"shop/{name}", "workload": "shop/web", "node": "n1"})
    has(found, "basis reason planned refused usage")
    has(found["candidates"][0], "node score cost parts load")
    has(found["candidates"][0]["parts"], "traffic balance spread")
    has(get(f"{world.url}/debug/explain/shop/{name}"), " ".join(found))
    url = world.status.replace("//", f"//me:{TOKEN}@")
    assert "n1" in kindred("explain", name, "-n", "shop", KINDRED_URL=url).out


def test_plan_and_graph_of_a_live_cluster(world, kindred):
    flags = [*world.cluster, "--context=sandbox", *world.measuring, "-o", "json"]
    (edge,) = (e for e in kindred("graph", *flags).json()["edges"] if e["origin"] == "measured")
    has(edge, "age_seconds evidence")
    found = kindred("plan", *flags, "--steps=1000").json()
    has(found["measured"], "nodes workloads queries busiest_before busiest_after requests")
    has(found["measured"], "nodes_freed")


def test_doctor(world, kindred):
    done = kindred("doctor", *world.cluster, "--listen", world.url[7:], "-o", "json")
    found = json.loads(done.out)
    assert (done.status, found["version"], found["ok"]) == (1, 1, False)
    has(
        [check["check"] for check in found["checks"]],
        "cluster rights service scheduler pending prometheus node-metrics redis labels opt-in "
        "routing",
    )
    has(found["checks"][0], "check status summary")
    has([check["status"] for check in found["checks"]], "ok problem")
    has(found["findings"][0], "check level message fix")
    assert ("labels", "problem") in [(one["check"], one["level"]) for one in found["findings"]]


def test_events_of_placing_and_of_mistakes(world):
    assert await_event(world, "shop", "Placed")["involvedObject"]["kind"] == "Pod"
    for reason in ("BadWeight", "UnknownDependency", "BadSetting"):
        assert await_event(world, "shop", reason, "Warning")["involvedObject"]["name"] == "typo"


def test_groups(world, kindred):
    def member(key, group, size, **more):
        keys = {"kindred/group": group, "kindred/group-size": str(size)}
        keys |= {f"kindred/group-{name.replace('_', '-')}": text for name, text in more.items()}
        gate = {"schedulingGates": [{"name": "kindred/group"}]}
        return objects.pod(key, labels=keys, spec=gate)

    def gated():
        pods = world.api.list("Pod", "ml")
        return {pod["metadata"]["name"] for pod in pods if pod["spec"].get("schedulingGates")}

    world.api.create_all(
        [
            objects.namespace("ml"),
            *(member(f"ml/whole-{i}", "whole", 2) for i in range(2)),
            member("ml/hasty", "hasty", 2, timeout="1s", on_timeout="release"),
            member("ml/first", "first", 2, timeout="1s", on_timeout="wait"),
            member("ml/second", "second", 2),
            member(f"{REFUSED}/alone", "alone", 1),
        ]
    )
    await_event(world, "ml", "GroupReleased")
    await_event(world, "ml", "GroupWaiting")
    await_event(world, "ml", "GroupTimedOut", "Warning")
    await_event(world, REFUSED, "GroupReleaseFailed", "Warning")
    world.api.delete("Pod", f"{REFUSED}/alone", grace=0)
    until(lambda: gated() == {"first", "second"}, "the releases")
    assert "ml/first" in kindred("release", *world.cluster).out
    assert (kindred("release", "ml/first", *world.cluster).status, gated()) == (0, {"second"})
    assert (kindred("release", "--all", "-n", "ml", *world.cluster).status, gated()) == (0, set())


@pytest.fixture
def rebalance(world, kindred):
    def rebalance(space, *flags):
        scenario.opt_in(world.api, space)
        try:
            return kindred("rebalance", *world.cluster, "--max-share=1", *flags).status
        finally:
            scenario.opt_in(world.api, space, None)

    return rebalance


def homes(world, space):
    return {pod["spec"].get("nodeName") for pod in world.api.list("Pod", space, labels="app=web")}


def test_a_dry_run_of_the_service(world):
    scenario.opt_in(world.api, "shop")
    await_event(world, "shop", "WouldRebalance")
    scenario.opt_in(world.api, "shop", None)


def test_moves(world, rebalance):
    assert (rebalance("moved", "--dry-run"), homes(world, "moved")) == (0, {"n1"})
    assert (rebalance("moved", "--yes"), homes(world, "moved")) == (0, {"n2"})
    await_event(world, "moved", "SlotHeld")
    await_event(world, "moved", "Rebalanced")


def test_a_surge(world, rebalance):
    assert (rebalance("surged", "--yes"), homes(world, "surged")) == (0, {"n2"})
    template = world.api.get("Deployment", "surged/web")["spec"]["template"]
    has(template["metadata"]["annotations"], "kindred/moved-at")


def test_a_refused_move(world, rebalance):
    assert rebalance(REFUSED, "--yes") == 1
    until(lambda: world.api.list("Event", REFUSED, fields="reason=RebalanceSkipped"), "the Event")


def test_a_replacement_that_is_never_ready(world, rebalance):
    world.kubelet.pause()
    try:
        assert rebalance("stuck", "--yes", "--timeout=1") == 1
    finally:
        world.kubelet.resume()
    await_event(world, "stuck", "RebalanceFailed", "Warning")
