"""`kindred rebalance` beside a Kindred that only makes dry runs."""

import io
import re
import sys
import time
from subprocess import CompletedProcess

import pytest

from kindred.cli.main import main
from kindred.rebalance import migration
from kindred.rebalance.live import checkpoint
from kindred.rebalance.live.client import ServiceClient
from kindred.sandbox.processes import ProcessGroup, wait_for
from testing.exporters.series import Flow, istio
from testing.exporters.servers import backfill, start_prometheus
from tests.e2e import moving as m
from tests.e2e.stack import Stack
from tests.e2e.tenants import Tenant, World
from tests.waiting import becomes


@pytest.fixture(scope="module")
def running_stack(control_plane):
    try:
        yield Stack(control_plane, "--rebalance=dry-run", "--rebalance-interval=0.3")
    finally:
        control_plane.reset()


@pytest.fixture
def rebalance(stack, monkeypatch, capsys):
    """Runs the command in this process, which spares loading the planner each time."""

    def run(*flags, answer=""):
        command = ["kindred", "rebalance", "--kubeconfig", str(stack.cluster.kubeconfig), *flags]
        monkeypatch.setattr(sys, "argv", command)
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with pytest.raises(SystemExit) as ended:
            main()
        return CompletedProcess(command, ended.value.code, *capsys.readouterr())

    return run


def test_nothing_moves_until_someone_says_yes(stack, rebalance):
    m.crossed(stack)
    before = m.uids(stack)
    m.opt_in(stack)
    assert (
        "Would move a-"
        in stack.events(reason="WouldRebalance", involvedObject_name="a")[0]["message"]
    )
    m.rounds(stack)
    assert stack.metric("kindred_rebalance_moves_total", result="dry_run") == 4

    shown = rebalance()
    assert shown.returncode == 0, shown.stderr
    assert "+100 points" in shown.stdout
    assert shown.stdout.endswith("Move 4 pods? [y/N] \nNothing was moved.\n")
    assert m.uids(stack) == before

    made = rebalance(answer="y\n")
    assert (made.returncode, made.stdout.splitlines()[-1]) == (0, "Moved 4 of 4."), made
    m.ends_on(stack, "a", "n3 n4")
    m.ends_on(stack, "b", "n1 n2")
    becomes(lambda: len(stack.events(reason="Rebalanced")), 4)
    wait_for(lambda: not m.status(stack)["slots"], "the slots to be let go")


def test_prometheus_outranks_the_traffic_file(stack, rebalance, tmp_path):
    partners = m.on_nodes("cart", "n3 n4", m.PINNED), m.on_nodes("db", "n5 n6", m.PINNED)
    m.put(stack, m.on_nodes("web", "n1 n2"), *partners, nodes=(*m.NODES, "n5", "n6"))
    m.opt_in(stack)
    (file := tmp_path / "calls.csv").write_text("source,target,weight\nweb,cart,1\nweb,db,50\n")

    def targets(*flags):
        shown = rebalance("--dry-run", f"--traffic={file}", *flags).stdout
        return set(re.findall(r" to (n\d)", shown))

    assert targets() == {"n5", "n6"}
    with ProcessGroup() as group:
        url, now = start_prometheus(group).url, int(time.time())
        series = [*istio(Flow("web", "cart", 50, 0, 0)), *istio(Flow("web", "db", 1, 0, 0))]
        backfill(url, series, start=now - 600, end=now + 590)
        assert targets(f"--prometheus-url={url}", "--weigh-by=requests") == {"n3", "n4"}


def test_a_replacement_that_is_never_ready_stops_it_and_the_surge_is_undone(
    stack, rebalance, monkeypatch
):
    surge = ServiceClient.surge

    def surge_until_bound(client, pod):
        """The timeout starts after this. An unbound replacement would go without a trace."""
        surge(client, pod)
        wait_for(lambda: sum(stack.placement()["shop/web"].values()) == 2, "the replacement")

    monkeypatch.setattr(ServiceClient, "surge", surge_until_bound)
    m.single(stack)
    [old] = m.pods(stack, "web")
    m.opt_in(stack)
    stack.kubelet.pause()
    failed = rebalance("--yes", "--timeout=1")
    assert failed.returncode == 1
    assert "no replacement was available within 1 s" in failed.stderr
    wait_for(lambda: m.leaving(stack), "the replacement to be withdrawn")
    stack.kubelet.resume()
    m.whole(stack)
    [kept] = m.pods(stack, "web")
    assert kept["metadata"]["uid"] == old["metadata"]["uid"]
    assert "kindred/move" not in kept["metadata"].get("annotations", {})
    assert stack.events(reason="RebalanceFailed")[0]["type"] == "Warning"


def test_the_service_s_spread_rule_outlasts_a_command(stack, rebalance, monkeypatch):
    tenant = Tenant("shop", "a1 a2 b1 b2 c1")
    tenant.run("web", "a1 b1 c1", calls="db")
    tenant.run("db", "a1 a2 b1", m.PINNED)
    world = World(stack, [tenant])
    world.opt_in()
    try:
        stack.restart_kindred("--max-share=0.3")
        wait_for(lambda: '"max_share":0.3' in str(stack.api.list("Lease")), "its rules")
        followed = rebalance("--yes", "--max-share=1")
        assert (followed.returncode, "No move is worth" in followed.stdout) == (0, True)
        assert "--max-share is looser than the service's rule" in followed.stderr
        assert "shop/db: db-" in followed.stdout

        monkeypatch.setattr(checkpoint, "published", lambda *_: None)
        refused = rebalance("--yes", "--max-share=1")
        assert refused.returncode == 1
        assert "it would break the service's spread rule" in refused.stdout
        assert not world.evicted()
    finally:
        stack.kindred.kill()


def test_a_request_that_nobody_follows_up_expires(stack):
    m.apart(stack)
    m.opt_in(stack)
    key = f"shop/{m.pods(stack, 'web')[0]['metadata']['name']}"

    def ask(seconds):
        request = {"kindred/move": f"v1 n3 {time.time() + seconds:.3f}"}
        stack.api.patch("Pod", key, {"metadata": {"annotations": request}})

    # A short one alone could come and go between two looks.
    ask(600)
    wait_for(lambda: m.status(stack)["slots"] == {"shop/web": "n3"}, "the slot")
    ask(2)
    wait_for(lambda: not m.status(stack)["slots"], "the slot to expire")
    n3 = next(node for node in stack.get("/debug/nodes").json()["nodes"] if node["name"] == "n3")
    assert n3["requested"]["pods"] == 1


def test_without_a_running_kindred_it_refuses(stack, rebalance, monkeypatch):
    monkeypatch.setattr(migration, "_HOLD_TIMEOUT", 0.5)
    m.apart(stack)
    before = m.uids(stack)
    m.opt_in(stack)
    stack.kindred.kill()
    refused = rebalance("--yes")
    assert refused.returncode == 1
    assert "no running Kindred confirmed" in refused.stderr
    assert m.uids(stack) == before
    assert not any(pod["metadata"].get("annotations") for pod in m.pods(stack))
