"""The nodes needed at the peak, and what that leaves of a saving."""

import pytest

from kindred.model.node import Taint
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.task import Effort
from kindred.report.peak import at_peak
from kindred.report.study import study
from tests.builders import node, pods, snapshot, workload

NODE = 4 * 20.2342 + 16 * 2.711


@pytest.mark.parametrize(("most", "needed", "removed"), [(1, None, 2), (3, 3, 1), (9, 6, 0)])
def test_a_node_that_the_peak_needs_is_no_saving(most, needed, removed):
    apps = [workload(f"app{n}", cpu=1500, max_replicas=most * (n == 0)) for n in range(4)]
    running = [pod for n, app in enumerate(apps) for pod in pods(app, f"n{n}")]
    cluster = snapshot([node(name) for name in ("idle", "n0", "n1", "n2", "n3")], apps, running)
    policy = Policy(goal="cost", max_share=1)
    summary = study(
        cluster, policy, strategy="kindred", effort=Effort(steps=20_000)
    ).document.summary
    nodes = summary.nodes
    assert (summary.after.nodes, nodes.at_peak) == (2, needed)
    assert (len(nodes.to_remove), len(nodes.needed_at_peak)) == (removed, 2 - removed)
    assert summary.saving.total == round(4 * NODE) - round((4 - removed) * NODE)


def test_a_new_node_has_the_daemons_of_the_one_it_copies():
    agent, web = (
        workload("agent", cpu=1000, kind="DaemonSet"),
        workload("web", cpu=1000, max_replicas=12),
    )
    cluster = snapshot([node("n")], [agent, web], [*pods(agent, "n"), *pods(web, "n")])
    peak = at_peak(Ledger(cluster, Policy()))
    assert (len(peak.nodes), peak.more_pods, peak.left_out) == (4, 11, 0)


def test_only_a_node_that_would_take_the_pod_is_copied():
    web = workload("web", cpu=3000, max_replicas=3)
    huge = workload("huge", 0, cpu=9000, max_replicas=2)
    nodes = [node("n"), node("gpu", cpu=64000, taints=(Taint("gpu"),))]
    peak = at_peak(Ledger(snapshot(nodes, [web, huge], pods(web, "n")), Policy()))
    assert (len(peak.nodes), "gpu" in peak.nodes, peak.left_out) == (3, False, 2)


def test_a_maximum_that_nobody_expects_to_reach_is_cut_short():
    web = workload("web", cpu=3000, max_replicas=2 * 10**9)
    peak = at_peak(Ledger(snapshot([node("n")], [web], pods(web, "n")), Policy()))
    assert (len(peak.nodes), peak.left_out) == (501, 2 * 10**9 - 501)
