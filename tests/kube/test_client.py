import socket
import time
from contextlib import closing, suppress
from pathlib import Path
from select import select
from threading import Thread

import pytest
import yaml
from msgspec import json

from kindred.kube import credentials
from kindred.kube.client import ApiError, Client
from kindred.model.errors import InputError
from kindred.sandbox import objects
from tests.kube.support import kubeconfig, plugin, serving


@pytest.fixture
def client(cluster):
    with closing(Client.connect(cluster.kubeconfig)) as connected:
        yield connected


def test_bind_is_idempotent_and_for_that_very_pod(cluster, client):
    uid = cluster.api.create(objects.pod("p"))["metadata"]["uid"]
    with pytest.raises(ApiError):
        client.bind(namespace="default", name="p", uid="another", node="a")
    for _ in range(2):
        client.bind(namespace="default", name="p", uid=uid, node="a")
    for change, status in [
        ({"node": "b"}, 409),
        ({"uid": "another"}, 409),
        ({"name": "gone"}, 404),
        ({"name": "../p"}, 400),
        ({"name": "p?x=\r\n"}, 404),
    ]:
        with pytest.raises(ApiError) as refusal:
            client.bind(**{"namespace": "default", "name": "p", "uid": uid, "node": "a"} | change)
        assert refusal.value.status == status
    assert cluster.api.get("Pod", "p")["spec"]["nodeName"] == "a"


@pytest.mark.parametrize("source", ["file", "plugin"])
def test_a_replaced_token_is_picked_up(cluster, tmp_path, source):
    token = tmp_path / "token"
    token.write_text("expired\n")
    read = f"open({str(token)!r}).read().strip()"
    reply = "{'apiVersion': 'client.authentication.k8s.io/v1', 'kind': 'ExecCredential', 'status': "
    code = f"import json; print(json.dumps({reply}{{'token': {read}}}}}))"
    user = {"tokenFile": "token"} if source == "file" else plugin(code)
    trust = {"certificate-authority": str(cluster.ca_file)}
    path = kubeconfig(tmp_path, user=user, server=cluster.url, **trust)
    with closing(Client.connect(path)) as client:
        token.write_text(cluster.token + "\n")
        assert json.decode(client.request("GET", "/api/v1/nodes"))["kind"] == "NodeList"


def test_in_a_pod(cluster, tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_text("expired")
    (tmp_path / "ca.crt").symlink_to(cluster.ca_file)
    (tmp_path / "namespace").write_text("kindred")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    monkeypatch.setattr(credentials, "_RELOAD_SECONDS", 0)
    with closing(Client.connect()) as client:
        with pytest.raises(ApiError, match="401"):
            client.request("GET", "/api/v1/nodes")
        token.write_text(cluster.token)
        assert b"NodeList" in client.request("GET", "/api/v1/nodes")
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").symlink_to(cluster.kubeconfig)
    with pytest.raises(InputError, match="both a service account and"):
        Client.connect()
    for variable, namespace in {"/dev/null": "kindred", str(cluster.kubeconfig): "default"}.items():
        monkeypatch.setenv("KUBECONFIG", variable)
        assert Client.connect().namespace == namespace


def test_an_unknown_certificate_is_refused(cluster, tmp_path):
    path = kubeconfig(tmp_path, user={"token": cluster.token}, server=cluster.url)
    with closing(Client.connect(path)) as client, pytest.raises(ApiError, match="certificate"):
        client.request("GET", "/version")


def test_a_silent_server_times_out(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        path = kubeconfig(tmp_path, user={}, server=f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(ApiError, match="timed out") as failure:
            Client.connect(path).request("GET", "/version", timeout=0.1)
    assert failure.value.status == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("a: 1\ntoken: hunter2: [", "line 2: not valid YAML"),
        ("just hunter2", "not a valid kubeconfig"),
        ("users: [{name: u, user: {token: hunter2}}]", "current-context"),
    ],
)
def test_a_bad_kubeconfig(tmp_path, text, cause):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=f"kubeconfig {path}: .*{cause}") as failure:
        Client.connect(path)
    assert "hunter2" not in str(failure.value).replace(str(path), "")


def test_a_badly_indented_user_is_not_quoted(tmp_path, monkeypatch):
    path = kubeconfig(tmp_path, user={}, server="https://127.0.0.1")
    config = yaml.safe_load(path.read_text()) | {"users": [{"name": "u", "token": "hunter2"}]}
    path.write_text(yaml.safe_dump(config))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as failure:
        Client.connect(Path("config"))
    assert str(failure.value) == "kubeconfig config: the user of context c has no credentials"


def test_through_a_proxy(cluster, tmp_path):
    asked = []

    def tunnel(server):
        port = int(cluster.url.rpartition(":")[2])
        with server.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            asked.append(b"")
            while not asked[0].endswith(b"\r\n\r\n"):
                asked[0] += near.recv(4096)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with suppress(ConnectionError):
                while data := (end := select([near, far], [], [])[0][0]).recv(65536):
                    (far if end is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = Thread(target=tunnel, args=(server,), daemon=True)
        thread.start()
        fields = {
            "proxy-url": f"http://127.0.0.1:{server.getsockname()[1]}",
            "certificate-authority": str(cluster.ca_file),
        }
        path = kubeconfig(tmp_path, user={"token": cluster.token}, server=cluster.url, **fields)
        with closing(Client.connect(path)) as client:
            # The proxy accepts once, so the second request must reuse the connection.
            assert client.request("GET", "/version") == client.request("GET", "/version")
        thread.join()
    assert asked[0].startswith(b"CONNECT 127.0.0.1:")


def test_a_connection_closed_while_idle_is_replaced(client):
    client.request("GET", "/version")
    client._idle[0][0].interrupt()
    assert b"gitVersion" in client.request("GET", "/version")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"server": "nowhere"}, "must be a URL"),
        ({"certificate-authority-data": "AAAA"}, "certificate or key"),
        ({"certificate-authority": "missing.crt"}, "missing.crt"),
        ({"user": plugin("raise SystemExit(1)")}, "credential plugin of user u"),
        ({"user": {"token": "a\nb"}}, "token, holds"),
    ],
)
def test_unusable_settings(tmp_path, fields, cause):
    path = kubeconfig(tmp_path, **{"user": {}, "server": "https://127.0.0.1"} | fields)
    with pytest.raises(InputError, match=cause):
        Client.connect(path)


@pytest.mark.parametrize("before", [None, "", "current-context: ''", "preferences: {}"])
@pytest.mark.parametrize("clash", ["current-context", "contexts", "clusters", "users"])
def test_the_first_of_several_kubeconfigs_wins(cluster, tmp_path, monkeypatch, before, clash):
    for name in ("staging", "production"):
        (tmp_path / name).mkdir()
    (tmp_path / "staging" / "token").write_text(cluster.token)
    trust = {"certificate-authority": str(cluster.ca_file)}
    first = kubeconfig(
        tmp_path / "staging", user={"tokenFile": "token"}, server=cluster.url, **trust
    )
    other = {
        "current-context": "p",
        "contexts": [{"name": "c" if clash == "contexts" else "p", "context": {"cluster": "p"}}],
        "clusters": [{"name": "c" if clash == "clusters" else "p", "cluster": {"server": "none"}}],
        "users": [{"name": "u" if clash == "users" else "p", "user": {"token": "wrong"}}],
    }
    second, blank = tmp_path / "production" / "config", tmp_path / "blank"
    second.write_text(yaml.safe_dump(other))
    if before is not None:
        blank.write_text(before)
    monkeypatch.setenv("KUBECONFIG", f"{blank}::{first}:{second}")
    with closing(Client.connect()) as client:
        assert b"NodeList" in client.request("GET", "/api/v1/nodes")


@pytest.mark.parametrize(
    ("status", "headers"), [(429, {"Retry-After": 1}), (503, {"retry-after": 1}), (429, {})]
)
def test_a_busy_server_is_waited_out(tmp_path, status, headers):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (status, headers, {}) if len(times) < 2 else (200, {}, "done")

    with serving(answer) as url:
        client = Client.connect(kubeconfig(tmp_path, user={}, server=url))
        assert client.request("PATCH", "/api/v1/namespaces/a/pods/p", {}) == b'"done"'
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("path", "status", "seconds"),
    [("/p/binding", 429, 1), ("/p/eviction", 429, 1), ("/p", 429, 600), ("/p", 500, 1)],
)
def test_what_is_not_sent_again(tmp_path, path, status, seconds):
    asked = []
    with serving(lambda one: asked.append(one) or (status, {"Retry-After": seconds}, {})) as url:
        client = Client.connect(kubeconfig(tmp_path, user={}, server=url))
        with pytest.raises(ApiError, match=str(status)):
            client.request("POST", path, {})
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        *(("10.1.2.3", False), ("11.1.2.3", True), ("api.corp.test", False)),
        *(("notcorp.test", True), ("corp.test", True), ("lab.test", False), ("a.lab.test", False)),
        *(("port.test:6443", False), ("port.test", True), ("[fd00::1]", False)),
    ],
)
def test_no_proxy_takes_ranges_and_domains(tmp_path, monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .corp.test,LAB.test,port.test:6443,fd00::/8,")
    monkeypatch.setenv("no_proxy", "*")
    # Nothing is sent.
    path = kubeconfig(tmp_path, user={"token": "t"}, server=f"https://{host}")
    assert bool(credentials.Credentials(path, None).endpoint.proxy) == proxied
