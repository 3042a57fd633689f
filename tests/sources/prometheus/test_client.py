"""Credentials, and a Prometheus that misbehaves."""

import itertools
import json
import subprocess
import threading

import httpx
import pytest

from kindred.model.errors import InputError
from kindred.sources.prometheus.client import Client, Query
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.promql import Scope
from testing.exporters import series as s
from testing.exporters.servers import Server, start_prometheus
from tests.exporters.shop import NOW, SHOP, names_of

# The password "p@ss word", as bcrypt of cost 4.
HASH = "$2b$04$qc93JqRhk5mITKwY.XmfveyCbdAvAD6kc5ow9NoQf4d3BCjqpZ69W"


def answer(result=(), **fields):
    data = {"resultType": "vector", "result": result}
    return 200, json.dumps({"status": "success", "data": data, **fields}).encode()


def ask(client, expression="vector(7)", **options):
    return client.ask({"q": Query(expression)}, now=NOW, **options)["q"]


def test_a_real_prometheus_behind_a_private_ca_a_password_and_a_prefix(group):
    key, certificate, web = (group.directory / name for name in ("key", "crt", "web.yaml"))
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    tls = {"cert_file": str(certificate), "key_file": str(key)}
    web.write_text(json.dumps({"tls_server_config": tls, "basic_auth_users": {"ann": HASH}}))
    url = start_prometheus(
        group, flags=[f"--web.config.file={web}"], scheme="https", prefix="/p"
    ).url
    login = url.replace("//", "//ann:p%40ss%20word@")
    saved = group.directory / "from-windows"
    saved.write_text(f"# Zertifikat für Tests\n{certificate.read_text()}", "utf-16", newline="\r\n")

    for spelling in (login, f"{login}/", f"{login}/api/v1"):
        client = Client(spelling, ca_file=saved)
        assert (ask(client).series[0].value, client.address) == (7, url)
    assert "certificate is not trusted" in str(ask(Client(login)))
    assert "HTTP 401" in str(ask(Client(url, ca_file=certificate)))
    assert "path prefix" in str(ask(Client(login.removesuffix("/p"), ca_file=certificate)))
    assert "parse error" in str(ask(client, "sum("))


def test_a_rotated_token_and_the_tenant_are_sent_and_never_shown(tmp_path):
    def echo(request):
        error = f"bad token {request.headers['Authorization']}\x1b[2J"
        return 400, json.dumps({"status": "error", "error": error}).encode()

    token = tmp_path / "token"
    token.write_text("first-secret\r\n", "utf-8-sig")
    with Server(echo) as server:
        client = Client(server.url, token_file=token, tenant="team-a")
        assert str(ask(client)) == "HTTP 400: bad token Bearer …\\x1b[2J"
        token.write_text("second-secret")
        ask(client)
        token.unlink()
        assert "No such file" in str(ask(client))
    assert [(r.headers["Authorization"], r.headers["X-Scope-OrgID"]) for r in server.requests] == [
        ("Bearer first-secret", "team-a"),
        ("Bearer second-secret", "team-a"),
    ]


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("127.0.0.1:9090", {}),
        ("ftp://ann:secret@127.0.0.1", {}),
        ("http://ann:secret/x@127.0.0.1", {}),
        ("http://ann:12/secret@127.0.0.1", {}),
        ("http://127.0.0.1/?token=secret", {}),
        ("http://127.0.0.1:99999", {}),
        ("http://ann:secret@127.0.0.1", {"token": "secret"}),
        ("http://127.0.0.1", {"token": "secret\nX-Other: 1"}),
        ("http://127.0.0.1", {"tenant": "a\r\nb"}),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(url, options):
    with pytest.raises(InputError) as refusal:
        Client(url, **options)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("text", ["cluster", 'cluster=~"a.*"', "a}b=c", "cluster!=a"])
def test_a_match_is_only_labels_and_values(text):
    with pytest.raises(InputError, match="label=value"):
        Scope.parse(text)


def test_replicas_share_good_replies_through_a_cache():
    class Cache(dict):
        def set(self, key, value, *, ttl):
            self[key] = value

    replies = iter([(503, b""), *(answer([{"value": [NOW, n]}]) for n in "12")])
    with Server(lambda _: next(replies)) as server:
        cache = Cache()
        first, second, other = (Client(server.url, cache=cache, tenant=t) for t in "aab")
        assert str(ask(first, max_age=5)) == "HTTP 503"
        assert [ask(c, max_age=5).series[0].value for c in (first, second, other)] == [1, 1, 2]


def trickle():
    while not threading.Event().wait(0.05):
        yield b" "


FAULTS = {
    "slow": (lambda: (200, trickle()), "no reply within 0.3 s"),
    "huge": (lambda: (200, itertools.repeat(b" " * 2**20)), "larger than the limit of 1 MiB"),
    "overloaded": (lambda: (503, b"<html>"), "HTTP 503"),
    "redirect": (lambda: (302, b""), "redirects are not followed"),
    "login page": (lambda: (200, b"<html>"), "not a list of Prometheus series"),
    "cut short": (lambda: (200, answer()[1][:30]), "not a list of Prometheus series"),
    "nested": (lambda: (200, b'{"x":' + b"[" * 10**5), "not a list of Prometheus series"),
    "scalar": (lambda: answer([NOW, "1"]), "not a list of Prometheus series"),
    "nan": (lambda: answer([{"value": [NOW, v]} for v in ("NaN", "+Inf", "-1")]), "ignored 3 NaN"),
    "partial": (lambda: answer(warnings=["PromQL info: x", "a store is down"]), "a store is down"),
    "flagged partial": (lambda: answer(isPartial=True), "the reply is partial"),
}


@pytest.fixture
def relay(bench):
    """A collector that has polled a full Prometheus through a server that the test can break."""
    flow = s.Flow("web", "cart", 5, 1, 1)
    series = [*s.node_series({"instance": "n1"}), *s.pod_series("web-0"), *s.istio(flow)]
    bench.write(series, end=NOW + 60)

    def poll(later):
        bench.now = NOW + later
        return collector.poll(SHOP, names_of(SHOP))

    with (
        httpx.Client(base_url=bench.url, trust_env=False) as http,
        Server(lambda request: (200, http.get(request.path).content)) as server,
    ):
        collector = Collector(Client(server.url), scope=bench.scope, clock=lambda: bench.now)
        good = poll(0)
        assert all((good.load.nodes, good.load.workloads, good.graph.edges))
        assert not good.problems
        yield server, collector, poll, good


@pytest.mark.parametrize("fault", FAULTS)
def test_the_last_good_data_outlasts_a_fault(relay, fault, monkeypatch):
    monkeypatch.setattr("kindred.sources.prometheus.fetch.MAX_REPLY_MIB", 1)
    server, collector, poll, good = relay
    reply, message = FAULTS[fault]
    server.reply = lambda _: reply()
    collector.client = Client(server.url, timeout=0.3 if fault == "slow" else 30)
    measured = poll(30)
    assert (measured.load, measured.graph) == (good.load, good.graph)
    assert [message in problem for problem in measured.problems] == [True]


def test_data_expires_while_prometheus_is_down(relay):
    server, _, poll, good = relay
    server.close()
    down = poll(170)
    assert (down.load, down.graph) == (good.load, good.graph)
    assert {(status.answered_at, status.error) for status in down.statuses} == {
        (NOW, "cannot be reached (connection refused)")
    }
    later = poll(190)
    assert (later.load.nodes, later.graph) == ({}, good.graph)
    last = poll(86400)
    assert (last.load.workloads, last.graph.edges) == ({}, ())


def test_one_failing_query_spares_the_others(relay):
    server, _, poll, good = relay
    healthy = server.reply
    server.reply = lambda request: (
        (500, b"") if "rate%28istio" in request.path else healthy(request)
    )
    measured = poll(30)
    assert (measured.graph, measured.scraped_at) == (good.graph, {"n1": NOW + 30})
    assert measured.problems == [f"{server.url}: HTTP 500 (istio requests, istio bytes)"]
    server.reply = healthy
    assert not poll(45).problems


def test_an_empty_prometheus_is_reported(bench):
    measured = bench.poll()
    assert (measured.load.nodes, measured.graph.edges) == ({}, ())
    assert measured.problems == [f"{bench.url}: no known series"]
