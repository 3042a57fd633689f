"""Groups, with a real scheduler."""

import json
import subprocess
import sys

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.fit.manifests import GPU, device_class, manifest, resource_slice, wants

GATE = {"name": "kindred/group"}


def member(group, size, *, gates=(GATE,), **annotations):
    """Arguments for a pod or a Deployment. Each pod needs a node of its own."""
    labels = {"kindred/group": group, "kindred/group-size": str(size)}
    spec = {"schedulingGates": list(gates)}
    return {"cpu": "3", "labels": labels, "annotations": annotations, "spec": spec}


def states(stack, group):
    return sorted(
        "bound" if "nodeName" in spec else "gated" if spec.get("schedulingGates") else "pending"
        for pod in stack.api.list("Pod", labels=f"kindred/group={group}")
        for spec in [pod["spec"]]
    )


def release(stack, *arguments):
    command = [sys.executable, "-c", "from kindred.cli.main import main; main()", "release"]
    flags = ["--kubeconfig", str(stack.cluster.kubeconfig), *arguments]
    return subprocess.run([*command, *flags], capture_output=True, text=True, check=False)


def test_two_groups_competing_for_room_for_one_do_not_deadlock(stack):
    stack.add_nodes(*map(objects.node, "wxyz"))
    # Interleaved like this, each group would get two of the four nodes.
    impatient = {"kindred/group-timeout": "1s"}
    for number in range(3):
        for group in "ab":
            stack.api.create(objects.pod(f"{group}-{number}", **member(group, 3, **impatient)))

    def bound():
        return next((group for group in "ab" if states(stack, group) == ["bound"] * 3), None)

    first = wait_for(bound, "one group to start")
    second = "b" if first == "a" else "a"
    [event, *_] = stack.events(reason="GroupTimedOut", involvedObject_name=f"{second}-0")
    assert event["type"] == "Warning"
    assert states(stack, second) == ["gated"] * 3
    wait_for(lambda: stack.metric("kindred_groups_waiting") == 1, "one group to count as waiting")

    for number in range(3):
        stack.api.delete("Pod", f"{first}-{number}")
    wait_for(lambda: states(stack, second) == ["bound"] * 3, "the other group to start")


def test_deployments_start_together_and_replace_their_pods_singly(stack):
    stack.add_nodes(*map(objects.node, "xy"))
    settings = member("app", 3, **{"kindred/group-timeout": "0"})
    stack.api.create_all(
        objects.deployment(name, replicas=count, **settings)
        for name, count in (("workers", 2), ("leader", 1))
    )
    wait_for(lambda: states(stack, "app") == ["gated"] * 3, "the pods to be created")
    stack.events(reason="GroupTimedOut")
    stack.add_nodes(objects.node("z"))
    assert sum(stack.rolled_out("workers").values()) == 2
    [node] = stack.rolled_out("leader")

    [old] = stack.api.list("Pod", labels="app=leader")
    stack.api.delete("Pod", old["metadata"]["name"], grace=0)
    wait_for(lambda: stack.placement().get("default/leader") == {node: 1}, "a replacement")


def test_released_room_is_held_against_a_pod_that_is_ahead_in_the_queue(stack):
    stack.add_nodes(*map(objects.node, "xy"))
    stack.pause_scheduler()
    stack.api.create(objects.pod("rival", cpu="3"))
    stack.api.create_all(objects.pod(f"a-{number}", **member("a", 2)) for number in range(2))
    wait_for(lambda: states(stack, "a") == ["pending"] * 2, "the group to be released")
    stack.scheduler.resume()
    wait_for(lambda: states(stack, "a") == ["bound"] * 2, "the group to be bound")
    [event, *_] = stack.events(reason="FailedScheduling", involvedObject_name="rival")
    assert "room is held for a group" in event["message"]

    stack.api.delete("Pod", "a-0")
    wait_for(lambda: "default/rival" in stack.placement(), "the rival to get its turn")


def test_a_refused_pod_gets_the_room_of_a_group_that_cannot_bind(stack):
    """Nothing else happens in the cluster, so the scheduler alone would wait five minutes."""
    stack.add_nodes(objects.node("x"))
    # Kindred does not read a claim's own selectors, and the scheduler finds no device.
    claim = manifest("ResourceClaim", "default/none", spec=wants("gpu", 1))
    claim["spec"]["devices"]["requests"][0]["exactly"]["selectors"] = [
        {"cel": {"expression": "false"}}
    ]
    stack.api.create_all(
        [device_class("gpu", "true"), resource_slice("x", [{"name": "gpu"}]), claim]
    )
    stuck = objects.pod("a-0", **member("a", 1))
    stuck["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "none"}]
    stack.api.create(stuck)
    wait_for(lambda: states(stack, "a") == ["pending"], "the group to be released")
    stack.api.create(objects.pod("rival", cpu="3"))
    [event, *_] = stack.events(reason="FailedScheduling", involvedObject_name="rival")
    assert "room is held for a group" in event["message"]
    wait_for(lambda: "default/rival" in stack.placement(), "the rival to be tried again")
    assert "kindred/retry" in stack.api.get("Pod", "rival")["metadata"]["annotations"]


def test_a_command_releases_groups_while_kindred_is_down(stack):
    stack.add_nodes(*map(objects.node, "xy"))
    stack.kindred.kill()
    stack.api.create_all(objects.pod(f"a-{number}", **member("a", 2)) for number in range(2))
    stack.api.create(objects.pod("b-0", **member("b", 1, gates=[{"name": "queue"}, GATE])))

    assert release(stack).stdout.splitlines()[:2] == ["default/a: 2 gated", "default/b: 1 gated"]
    assert release(stack, "typo").returncode == 2
    assert states(stack, "a") == ["gated"] * 2
    assert release(stack, "default/a").stdout == "default/a: released 2 of 2\n"
    wait_for(lambda: states(stack, "a") == ["bound"] * 2, "the group to be bound")
    assert release(stack, "--all").stdout == "default/b: released 1 of 1\n"
    assert stack.api.get("Pod", "b-0")["spec"]["schedulingGates"] == [{"name": "queue"}]


def test_a_group_waits_for_devices_in_resource_slices_and_then_starts(stack):
    stack.add_nodes(*map(objects.node, "xyz"))
    offer = [resource_slice(node, [{"name": "gpu"}]) for node in "yz"]
    stack.api.create_all([device_class("gpu", "device.driver == 'gpu.example.com'", GPU), offer[0]])
    impatient = member("train", 2, **{"kindred/group-timeout": "1s"})
    stack.api.create(objects.deployment("train", replicas=2, limits={GPU: "1"}, **impatient))
    [event, *_] = stack.events(reason="GroupTimedOut")
    assert f"not enough {GPU}" in event["message"]
    stack.api.create(offer[1])
    assert stack.rolled_out("train") == {"y": 1, "z": 1}

    command = [sys.executable, "-c", "from kindred.cli.main import main; main()", "plan"]
    flags = ["--kubeconfig", str(stack.cluster.kubeconfig), "-o", "json", "--steps", "1000"]
    plan = json.loads(subprocess.run([*command, *flags], capture_output=True, check=True).stdout)
    assert (plan["placement"], plan["unplaced"]) == ({"default/train": {"y": 1, "z": 1}}, {})
