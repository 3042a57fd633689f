"""Priorities and quotas, with a real scheduler."""

import httpx

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.e2e.stack import needs


def priority_class(name, value, **fields):
    header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**header, "metadata": {"name": name}, "value": value, **fields}


def resident(name, node, *, cpu="3", priority="", **fields):
    spec = {"nodeName": node, "priorityClassName": priority}
    return objects.pod(name, cpu=cpu, spec=spec, **fields)


def settle(stack, *pods):
    made = [stack.api.create(pod) for pod in pods]
    total = len(stack.api.list("Pod"))
    wait_for(lambda: stack.metric("kindred_pods") == total, "Kindred to see the pods")
    return made


def test_a_critical_pod_on_a_full_cluster_preempts_the_cheapest_victims(stack):
    api = stack.api
    api.create_all([priority_class("mid", 100), priority_class("critical", 1000)])
    order = ["idle", "chatty", "guaranteed", "important", "budgeted"]
    stack.add_nodes(*(objects.node(f"{name}-node") for name in order))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}}
    header = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    api.create({**header, "metadata": {"name": "b"}, "spec": budget})
    settle(
        stack,
        resident("idle", "idle-node"),
        resident("friend", "chatty-node", cpu="100m", priority="critical"),
        resident("chatty", "chatty-node", **needs("friend")),
        resident("guaranteed", "guaranteed-node", limits={"cpu": "3", "memory": "64Mi"}),
        resident("important", "important-node", priority="mid"),
        resident("budgeted", "budgeted-node"),
    )
    wait_for(lambda: all("startTime" in p["status"] for p in api.list("Pod")), "the pods to start")
    wait_for(lambda: api.get("PodDisruptionBudget", "b")["status"]["currentHealthy"], "the budget")
    # Left to itself the scheduler takes the youngest victim, so the cheapest are made the oldest.
    for age, name in enumerate(order):
        started = {"status": {"startTime": f"202{age}-01-01T00:00:00Z"}}
        api.patch("Pod", name, started, subresource="status")

    for number, name in enumerate(order):
        critical = f"critical-{number}"
        api.create(objects.pod(critical, cpu="3", spec={"priorityClassName": "critical"}))
        node = wait_for(lambda c=critical: api.get("Pod", c)["spec"].get("nodeName"), critical)
        assert node == f"{name}-node"
        left = {pod["metadata"]["name"] for pod in api.list("Pod")}
        assert left & {*order, "friend"} == {*order[number + 1 :], "friend"}
    assert stack.metric("kindred_requests_total", verb="preempt", outcome="narrowed") >= len(order)


def test_preempt_answers_both_forms_and_keeps_all_candidates_in_doubt(stack):
    stack.add_nodes(objects.node("a"), objects.node("b"))
    dear = resident("dear", "a", limits={"cpu": "3", "memory": "64Mi"})
    victims = dict(zip("ab", settle(stack, dear, resident("cheap", "b")), strict=True))
    whole = {node: {"Pods": [pod], "NumPDBViolations": 1} for node, pod in victims.items()}
    meta = {
        node: {"Pods": [{"UID": pod["metadata"]["uid"]}], "NumPDBViolations": 1}
        for node, pod in victims.items()
    }

    # One that the watch never shows would count as waiting for a minute, in the next test too.
    (urgent,) = settle(stack, objects.pod("urgent", scheduler="nobody"))

    def post(body):
        return httpx.post(f"{stack.kindred.url}/preempt", json=body, trust_env=False, timeout=30)

    def kept(*, whole=None, meta=None, **spec):
        pod = objects.pod("urgent", spec={"priority": 9, **spec})
        pod["metadata"]["uid"] = urgent["metadata"]["uid"]
        reply = post({"Pod": pod, "NodeNameToVictims": whole, "NodeNameToMetaVictims": meta})
        assert list(reply.raise_for_status().json()) == ["NodeNameToMetaVictims"]
        return reply.json()["NodeNameToMetaVictims"]

    assert kept(meta=meta) == kept(whole=whole) == {"b": meta["b"]}
    assert kept(meta=meta | {"c": {"Pods": []}, "d": None}) == {"b": meta["b"]}
    assert kept(whole=whole, schedulerName="default-scheduler") == meta
    assert kept(meta=meta, overhead={"cpu": "much"}) == meta
    unknown = meta | {"c": {"Pods": [{"UID": "x"}], "NumPDBViolations": 0}}
    assert kept(meta=unknown) == unknown
    assert kept(meta=meta, preemptionPolicy="Never") == kept(meta={}) == {}
    assert post({"Pod": objects.pod("urgent")}).status_code == 400


def test_no_room_is_held_for_replicas_over_a_quota(stack):
    stack.add_nodes(objects.node("a"), objects.node("b"))
    header = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    stack.api.create(header | {"spec": {"hard": {"limits.cpu": "5"}}})
    wait_for(lambda: stack.api.get("ResourceQuota", "q")["status"].get("used"), "the quota")
    stack.api.create(objects.deployment("web", replicas=30, limits={"cpu": "1200m"}))
    stack.events(reason="FailedCreate")
    wait_for(lambda: stack.placement() == {"default/web": {"a": 2, "b": 2}}, "four replicas")
    wait_for(lambda: stack.metric("kindred_replicas_waiting") == 0, "nothing to be waiting")
