"""The webhook's answers, and the certificate that each replica keeps for itself."""

import asyncio
import base64
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from cryptography import x509

from kindred.api.webhook import certificate
from kindred.api.webhook.admission import MAX_BODY_BYTES, MAX_BYTES_AT_ONCE, Admission
from kindred.api.webhook.controller import OwnCertificate
from kindred.api.webhook.probe import SchedulerProbe
from kindred.cli.flags import load
from kindred.cli.settings import Settings
from kindred.kube import webhooks
from kindred.kube.client import Client
from kindred.kube.lease import Leadership
from kindred.model.claiming import Claiming
from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.scheduler.controller import Manager
from kindred.scheduler.metrics import Metrics
from tests.chart.support import render

HOST = "kindred.kindred.svc"


def post(*bodies, scheduling=True, path="/mutate"):
    async def probe():
        return scheduling

    async def call():
        app = Admission(Claiming("kindred", "kindred"), probe, Metrics())
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            url = f"https://{HOST}{path}"
            return await asyncio.gather(*(client.post(url, content=body) for body in bodies))

    return asyncio.run(call())


def review(key="shop/web", *, operation="CREATE", scheduler="default-scheduler", **fields):
    pod = objects.pod(key, scheduler=scheduler, **fields)
    request = {"uid": "7", "operation": operation, "namespace": key.partition("/")[0]}
    return json.dumps({"request": request | {"object": pod}})


def test_a_claim_changes_the_schedulers_name_alone():
    response = post(review())[0].json()["response"]
    assert json.loads(base64.b64decode(response.pop("patch"))) == [
        {"op": "add", "path": "/spec/schedulerName", "value": "kindred"}
    ]
    assert response == {"uid": "7", "allowed": True, "patchType": "JSONPatch"}


def test_any_other_pod_is_allowed_as_it_is():
    exempt = post(
        review("kindred/web"),
        review("kube-system/web"),
        review(operation="UPDATE"),
        review(scheduler="another"),
        review(labels={"kindred/schedule": "disabled"}),
        review(spec={"nodeName": "n1"}),
        '{"request": {"uid": "7", "operation": "DELETE", "object": null}}',
    )
    for reply in [*exempt, *post(review(), scheduling=False)]:
        assert reply.json()["response"] == {"uid": "7", "allowed": True}


def test_bad_requests_are_refused_with_the_cause():
    deep = '{"request": {"uid": "7", "options": ' + "[" * 200_000
    bodies = b"", b'{"request": {"uid": "\xff"}}', "{}", deep, " " * (MAX_BODY_BYTES + 1)
    assert [reply.status_code for reply in post(*bodies)] == [400, 400, 400, 400, 413]
    assert "`request`" in post("{}")[0].text
    assert post(review(), path="/bind")[0].status_code == 404


def test_large_requests_share_a_limit():
    async def slowly():
        yield review().encode().ljust(MAX_BODY_BYTES)
        await asyncio.sleep(0.01)

    fit = MAX_BYTES_AT_ONCE // MAX_BODY_BYTES
    replies = post(*(slowly() for _ in range(fit + 2)))
    assert [reply.status_code for reply in replies] == [200] * fit + [429] * 2


def test_a_scheduler_that_answers_is_not_enough_without_the_lease():
    async def ask(*states):
        async def ok(reader, writer):
            calls.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
            writer.close()

        async with await asyncio.start_server(ok, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/readyz"
            probe = SchedulerProbe(lease := SimpleNamespace(), url)
            for lease.held in states:
                answers.append(set(await asyncio.gather(*(probe() for _ in range(20)))))

    calls, answers = [], []
    asyncio.run(ask(False, True, False))
    assert (answers, len(calls)) == ([{False}, {True}, {False}], 1)


def test_the_lease_is_held_only_while_it_is_renewed(cluster):
    api, now = cluster.api, [1_000_000_000.0]
    spec = {"holderIdentity": "other_1", "leaseDurationSeconds": 15}
    spec["renewTime"] = datetime.fromtimestamp(now[0], UTC).strftime("%FT%T.%fZ")
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"}}
    with closing(Client.connect(cluster.kubeconfig)) as client:
        leadership = Leadership(client, "default/a", hostname="own", clock=lambda: now[0])

        def held():
            leadership.poll()
            return leadership.held

        assert not held()
        api.create(lease | {"spec": spec})
        assert (held(), leadership.leading) == (True, False)
        now[0] += 15
        assert not held()
        now[0] -= 15
        api.patch("Lease", "a", {"spec": {"holderIdentity": ""}})
        assert not held()
        api.patch("Lease", "a", {"spec": spec})
        assert held()
        api.delete("Lease", "a")
        assert not held()


def served(controller):
    """The certificate that a handshake gets."""
    anything = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anything.check_hostname, anything.verify_mode = False, ssl.CERT_NONE

    def serve():
        with suppress(OSError), controller.context.wrap_socket(server, server_side=True) as tls:
            tls.recv(1)

    server, client = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        with anything.wrap_socket(client, server_hostname=HOST) as tls:
            return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True))


def test_replicas_stay_trusted_through_renewals_restarts_and_a_wiped_bundle(cluster):
    configuration = render({"webhook": {"enabled": True}})["MutatingWebhookConfiguration/kindred"]
    cluster.api.create(configuration)
    now = datetime.now(UTC)
    with closing(Client.connect(cluster.kubeconfig)) as client:

        def replica():
            return OwnCertificate(Manager(Metrics()), client, now=lambda: now)

        def listed():
            return x509.load_pem_x509_certificates(webhooks.read(client).ca_bundle)

        def reconcile():
            for each in replicas:
                each.reconcile()
            serving = {served(each) for each in replicas}
            assert serving <= set(listed())
            assert all(one.not_valid_after_utc > now + timedelta(days=1) for one in serving)
            return serving

        replicas, seen = [replica(), replica()], set()
        for _ in range(30):
            before = set(listed()) if seen else None
            serving = reconcile()
            assert before is None or serving <= before, "listed a round before it is used"
            seen |= serving
            now += timedelta(days=3)
        assert len(seen) >= 8
        assert len(listed()) <= 6

        for _ in range(2 * certificate.MAX_LISTED):
            replica().reconcile()
            assert {served(each) for each in replicas} <= set(listed())
            reconcile()
        assert len(listed()) == certificate.MAX_LISTED

        webhooks.set_ca_bundle(client, webhooks.read(client), b"not PEM")
        reconcile()
        version = webhooks.read(client).resource_version
        reconcile()
        assert webhooks.read(client).resource_version == version


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"webhook_listen": ":8443", "lease": "a/b"}, "needs --lease and --scheduler-probe"),
        ({"webhook_cert_dir": "tls"}, "need --webhook-listen"),
        ({"scheduler_probe": "127.0.0.1:10259"}, "--scheduler-probe: expected a URL"),
        ({"redis_password_secret": "../a/b"}, "expected NAMESPACE/NAME"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        load(Settings, **flags).claiming()
