"""Leadership, from Leases on a real API server."""

from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kindred.kube.client import Client
from kindred.kube.lease import Leadership, pod_hostname
from kindred.model.errors import InputError

LEASE = "default/scheduler"


@pytest.fixture
def world(cluster):
    def hold(holder, *, transitions=0):
        now = datetime.fromtimestamp(world.now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": 15}
        spec |= {"acquireTime": now, "renewTime": now, "leaseTransitions": transitions}
        metadata = {"name": "scheduler", "namespace": "default"}
        kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        cluster.api.apply({**kind, "metadata": metadata, "spec": spec})

    def kindred(**options):
        return Leadership(client, LEASE, clock=lambda: world.now, **options)

    with closing(Client.connect(cluster.kubeconfig)) as client:
        world = SimpleNamespace(now=1.8e9, hold=hold, kindred=kindred, client=client)
        yield world


def test_with_no_lease_it_leads_and_asks_nobody():
    alone = Leadership(None)
    alone.poll()
    assert alone.leading
    assert alone.confirm() == alone.term


def test_in_a_pod_the_holders_name_decides(world):
    # One name starts with the other, and a bind proves nothing here.
    pods = [world.kindred(hostname=n, bound_at=lambda: 2e9) for n in ("kindred-1", "kindred-10")]
    for holder, leaders in [("kindred-1_a", [1, 0]), ("kindred-10_b", [0, 1]), ("", [0, 0])]:
        world.hold(holder)
        assert [pod.confirm() is not None for pod in pods] == leaders
        assert [pod.leading for pod in pods] == leaders


def test_on_one_machine_a_bind_within_the_term_decides(world):
    bound_at = 0.0
    kindred = world.kindred(bound_at=lambda: bound_at)
    world.hold("host_a")
    assert not kindred.confirm()
    bound_at = world.now = world.now + 1
    assert kindred.confirm()
    world.now += 1
    world.hold("host_b", transitions=1)
    assert not kindred.confirm()


def test_a_leader_that_hears_nothing_steps_down_before_another_may_start(world):
    kindred = world.kindred(hostname="pod")
    world.hold("pod_a")
    term = kindred.confirm()
    world.now += 9.9
    assert kindred.term == term
    world.now += 0.2
    assert not kindred.leading
    assert not kindred.confirm()
    world.hold("pod_a")
    assert kindred.confirm() == term


def test_a_lease_that_is_made_anew_is_another_term(world, cluster):
    kindred = world.kindred(hostname="pod")
    world.hold("pod_a")
    first = kindred.confirm()
    cluster.api.delete("Lease", LEASE)
    assert not kindred.confirm()
    assert not kindred.leading
    assert "404" in kindred.problem
    world.hold("pod_a")
    assert kindred.confirm() not in (None, first)
    assert kindred.problem == ""


def test_without_the_right_to_read_the_lease_it_stands_by_and_says_why(world, cluster):
    world.hold("pod_a")
    with closing(Client.connect(cluster.write_kubeconfig("nobody", token="wrong"))) as client:
        kindred = Leadership(client, LEASE, hostname="pod", clock=lambda: world.now)
        assert not kindred.confirm()
    assert "401" in kindred.problem


def test_the_host_name_counts_only_in_a_pod(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert pod_hostname() == ""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert pod_hostname()


@pytest.mark.parametrize("lease", ["name", "a/b/c", "a/..", "a/b?watch", "/b"])
def test_a_bad_name_is_refused(lease):
    with pytest.raises(InputError, match="--lease: expected NAMESPACE/NAME"):
        Leadership(None, lease)
