"""The rules for addresses off loopback, which no test opens."""

import asyncio
import base64
from contextlib import closing

import httpx
import pytest
from starlette.responses import PlainTextResponse

from kindred.api.auth import Guard, Rule
from kindred.api.review import REMEMBER_SECONDS, REVIEWS_PER_SECOND, Reviewer
from kindred.cli.flags import load
from kindred.cli.settings import Access
from kindred.kube.client import Client
from kindred.model.errors import InputError
from kindred.sandbox.processes import wait_for

TOKEN = "0123456789abcdef"


def ports(**flags):
    with load(Access, **flags).ports(None) as found:
        return found


def get(rule, path="/debug/plan", **headers):
    async def call():
        transport = httpx.ASGITransport(Guard(PlainTextResponse("inside"), rule))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.get(path, headers=headers)

    reply = asyncio.run(call())
    assert (reply.text == "inside") == (reply.status_code == 200)
    return reply


def basic(login):
    return b"Basic " + base64.b64encode(login)


@pytest.mark.parametrize("address", [":8888", "[::]:8888", "192.0.2.1:8888", "kindred.test:8888"])
def test_the_verbs_stay_on_loopback_unless_told_otherwise(address):
    with pytest.raises(InputError, match=r"--listen: off loopback.*--insecure-verbs"):
        ports(listen=address, debug_token=TOKEN)
    (port,) = ports(listen=address, insecure_verbs=True)
    assert port.warnings == ["whoever reaches this port can bind pods with Kindred's rights"]
    assert get(port.rule).status_code == 403


@pytest.mark.parametrize("address", ["127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "LocalHost:1"])
def test_loopback_needs_no_credentials(address):
    (port,) = ports(listen=address)
    assert (get(port.rule).status_code, port.warnings) == (200, [])


def test_a_status_port_serves_probes_and_metrics_alone_by_default():
    own, status = ports(status_listen="[192.0.2.1]:8889")
    assert (own.verbs, status.verbs, status.address) == (True, False, ("192.0.2.1", 8889))
    for path in ("/healthz", "/readyz", "/metrics"):
        assert get(status.rule, path, host="kindred.kindred.svc").status_code == 200
    for path in ("/", "/debug/plan", "/openapi.json", "/metrics/", "/healthz/%2e%2e/debug/plan"):
        assert get(status.rule, path, authorization=f"Bearer {TOKEN}").status_code == 403


def test_opening_the_debug_routes_is_explicit_and_loud():
    own, status = ports(status_listen=":8889", debug_access="Anyone")
    assert get(status.rule, host="kindred.test").status_code == 200
    assert status.warnings == ["whoever reaches this port can see the cluster's layout"]
    assert get(own.rule, host="kindred.test").status_code == 403


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        (f"Bearer {TOKEN}", 200),
        (f"bearer  {TOKEN} ", 200),
        (basic(f"me:{TOKEN}".encode()), 200),
        (basic(f":{TOKEN}".encode()), 200),
        (basic(f"{TOKEN}:".encode()), 401),
        (basic(b"me:\xff\xfe"), 401),
        (f"Bearer {TOKEN}0", 401),
        (f"Bearer {TOKEN[:-1]}", 401),
        (f"Digest {TOKEN}", 401),
        (b"Bearer \xe9" * 16, 401),
        (b"Basic \xe9=a", 401),
        ("Bearer", 401),
        ("", 401),
    ],
)
def test_a_shared_token(authorization, status):
    _, port = ports(status_listen=":8889", debug_token=f"{TOKEN}\n")
    reply = get(port.rule, authorization=authorization)
    assert reply.status_code == status
    assert reply.headers.get("www-authenticate", "").startswith("Basic") == (status == 401)


def test_a_token_guards_a_lone_loopback_port_too():
    assert get(ports(debug_token=TOKEN)[0].rule).status_code == 401
    assert get(ports(debug_token=TOKEN, status_listen=":8889")[0].rule).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(
            (host, 200)
            for host in ("localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]", "[::1]:1")
        ),
        *((host, 403) for host in ("a.test", "localhost.a.test:1", "127.0.0.1.a.test", "a.test:")),
    ],
)
def test_a_rebound_name_sees_nothing(host, status):
    assert get(Rule("this machine"), host=host).status_code == status


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"debug_token": "s3cret"}, "16 or more"),
        ({"debug_token": "s3cret s3cret s3cret"}, "no space"),
        ({"debug_token": "s3cret" * 3, "debug_access": "anyone"}, "no effect"),
        ({"tls_cert_file": "a.crt", "tls_key_file": "a.key"}, "go together"),
        ({"status_listen": "8889"}, "--status-listen: expected HOST:PORT"),
    ],
)
def test_a_bad_setting_is_named_without_the_secret(flags, message):
    with pytest.raises(InputError, match=message) as raised:
        ports(**flags)
    assert "s3cret" not in str(raised.value)


def test_reviews_are_remembered_limited_and_never_guessed(cluster, caplog):
    api, now = cluster.api, [0.0]
    api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}})
    token = api.request("POST", api.path("ServiceAccount", "reader") + "/token", {"spec": {}})
    token = token["status"]["token"]
    with closing(Reviewer(Client.connect(cluster.kubeconfig), clock=lambda: now[0])) as review:

        def status(token):
            rule = Rule("token holders", review=review)
            return get(rule, authorization=f"Bearer {token}").status_code

        assert (status(cluster.token), status(token)) == (200, 403)
        strangers = [status(f"stranger-{number}") for number in range(REVIEWS_PER_SECOND)]
        assert strangers == [401] * (REVIEWS_PER_SECOND - 2) + [429] * 2

        cluster.api_server.kill()
        assert status(cluster.token) == 200
        now[0] += REMEMBER_SECONDS
        assert status(cluster.token) == 503
        cluster.start_api_server()
        wait_for(lambda: status(cluster.token) == 200, "a review, with no wait for the verdict")
    assert "could not review" in caplog.text
    assert cluster.token not in caplog.text
