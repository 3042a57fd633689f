"""Each kubeconfig is given to the real kubectl and to Kindred, and a server says who called."""

import json
import os
import ssl
import subprocess
import sys
from base64 import b64encode, encodebytes
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import yaml

from kindred.kube.client import Client
from kindred.model.errors import KindredError
from kindred.sandbox.programs import program
from tests.kube.support import certify, credential, id_token, serving

REFUSED = "refused"
GROUP = "client.authentication.k8s.io"
FRESH = id_token(10**6)


def whoami(request):
    peer = getattr(request.connection, "getpeercert", lambda: None)()
    seen = sorted(
        (name.lower(), value)
        for name, value in request.headers.items()
        if name.lower().startswith(("authorization", "impersonate-"))
    )
    path = request.path.partition("?")[0]
    return 200, {}, {"path": path, "headers": seen, "peer": peer and peer["subject"]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    tls = certify(files, "server")
    certify(files, "client")
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_verify_locations(files / "client.crt")
    (files / "token").write_text("from-file\n")
    (files / "empty").touch()
    # Its token tells all that a plugin can see of how it was run.
    script = f"""#!{sys.executable} -IS
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
seen = json.dumps([info, sys.argv[1:], os.getcwd(), os.environ.get("X")], sort_keys=True)
reply = {{"apiVersion": info["apiVersion"], "kind": "ExecCredential"}}
print(os.environ.get("REPLY") or json.dumps(reply | {{"status": {{"token": seen}}}}))
"""
    (files / "plugin").write_text(script)
    (files / "plugin").chmod(0o755)
    with serving(whoami, tls) as url, serving(whoami) as plain:
        yield SimpleNamespace(files=files, url=url, plain=plain, tls=tls)


@pytest.fixture
def both(world, tmp_path, monkeypatch):
    """What the server saw of kubectl, and of Kindred. Each starts from the same files."""
    # Before HOME changes, since the programs are kept there.
    command = [program("kubectl"), "get", "--raw", "/who"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def kubectl():
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=100)
        return REFUSED if done.returncode else json.loads(done.stdout)

    def kindred():
        try:
            with closing(Client.connect()) as client:
                return json.loads(client.request("GET", "/who"))
        except KindredError:
            return REFUSED

    def both(*texts, order=(kubectl, kindred), rewrite=True):
        paths = [world.files / f"config-{n}" for n in range(len(texts))]
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "missing", *paths])))
        results = []
        for run in order:
            for path, text in zip(paths, texts, strict=True) if rewrite or not results else ():
                path.write_text(filled(text, world))
            results.append(run())
        return results

    both.kubectl, both.kindred = kubectl, kindred
    return both


def filled(text, world):
    for name in ("server.crt", "client.crt", "client.key"):
        data = (world.files / name).read_bytes()
        text = text.replace(f"@{name}", b64encode(data).decode())
        text = text.replace(f"%{name}", encodebytes(data).decode().replace("\n", "\\n"))
    return text.replace("@url", world.url).replace("@plain", world.plain)


def config(user=None, cluster=None, **top):
    cluster = {"server": "@url", "certificate-authority": "server.crt"} | (cluster or {})
    return json.dumps(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "t"} if user is None else user}],
        }
        | top
    )


def run(reply=None, **fields):
    plugin = {"apiVersion": f"{GROUP}/v1", "command": "./plugin", "interactiveMode": "Never"}
    env = {"env": [{"name": "REPLY", "value": json.dumps(reply)}]} if reply else {}
    return {"exec": plugin | env | fields}


def oidc(name="oidc", **settings):
    settings = {"client-id": "k", "idp-issuer-url": "@url", "id-token": FRESH} | settings
    return {"auth-provider": {"name": name, "config": settings}}


CERTIFICATE = {"client-certificate": "client.crt", "client-key": "client.key"}
NO_FILE = {"certificate-authority": None}
EXTENSION = {"extensions": [{"name": f"{GROUP}/exec", "extension": {"audience": "a"}}]}
OTHER = config({"token": "other"}, {"server": "@url/other"})

ACCEPTED = {
    "token": [config()],
    "token file": [config({"tokenFile": "token"})],
    "token and its file": [config({"token": "t", "tokenFile": "token"})],
    "token and a lost file": [config({"token": "t", "tokenFile": "lost"})],
    "password": [config({"username": "ann", "password": "p:ä"})],
    "certificate": [config(CERTIFICATE)],
    "certificate as data": [
        config({"client-certificate-data": "%client.crt", "client-key-data": "@client.key"})
    ],
    "certificate and token": [config(CERTIFICATE | {"token": "t"})],
    "a key alone": [config({"token": "t", "client-key": "client.key"})],
    "impersonation": [
        config({"token": "t", "as": "b", "as-uid": "7", "as-groups": ["x", "z"]}),
    ],
    "extra": [config({"token": "t", "as": "b", "as-user-extra": {"a.test/b": ["1", "2"]}})],
    "no credentials in the clear": [config({"token": "t", "as": "b"}, {"server": "@plain"})],
    "no plugin in the clear": [config(run(), {"server": "@plain"})],
    "authority as data": [config(None, NO_FILE | {"certificate-authority-data": "@server.crt"})],
    "insecure": [config(None, NO_FILE | {"insecure-skip-tls-verify": True})],
    "server name": [config(None, {"tls-server-name": "server.test"})],
    "unknown and null fields": [config({"token": "t", "exec": None, "Token": "x"}, more=1)],
    "plugin": [config(run(args=["a b"], env=[{"name": "X", "value": "1"}]))],
    "plugin told of the cluster": [config(run(provideClusterInfo=True), EXTENSION)],
    "beta plugin": [config(run(apiVersion=f"{GROUP}/v1beta1", interactiveMode=None))],
    "token before plugin": [config(run() | {"token": "t"})],
    "certificate before plugin": [config(run() | CERTIFICATE)],
    "oidc": [config(oidc())],
    "token before oidc": [config(oidc() | {"token": "t"})],
    "first file wins": ["", config(), OTHER],
    "entries do not mix": [config({"token": "t"}), config({"as": "b", "token": "other"})],
    "split files": [config(users=[]), json.dumps({"users": json.loads(OTHER)["users"]})],
}
NOT_ACCEPTED = {
    "no context": [config(**{"current-context": ""})],
    "unknown context": [config(**{"current-context": "x"})],
    "unknown user": [config(users=[])],
    "no credentials": [config({})],
    "one name twice": [config(users=[{"name": "u", "user": {"token": t}} for t in "ab"])],
    "a broken second file": [config(), "users: 7"],
    "another kind": [config(kind="Pod", apiVersion="v1")],
    "a number for a token": [config({"token": 12345})],
    "text for a boolean": [config(None, NO_FILE | {"insecure-skip-tls-verify": "false"})],
    "unknown authority": [config(None, NO_FILE)],
    "wrong authority": [config(None, {"certificate-authority": "client.crt"})],
    "wrong server name": [config(None, {"tls-server-name": "other.test"})],
    "authority twice": [config(None, {"certificate-authority-data": "@server.crt"})],
    "authority and insecure": [config(None, {"insecure-skip-tls-verify": True})],
    "token and password": [config({"token": "t", "username": "a", "password": "p"})],
    "lost token file": [config({"tokenFile": "lost"})],
    "empty token file": [config({"tokenFile": "empty"})],
    "a line break in a token": [config({"token": "t\n"})],
    "no key": [config({"client-certificate": "client.crt"})],
    "certificate twice": [config(CERTIFICATE | {"client-certificate-data": "@client.crt"})],
    "groups with no user": [config({"token": "t", "as-groups": ["x"]})],
    "proxy with no scheme": [config(None, {"proxy-url": "127.0.0.1:1"})],
    "alpha plugin": [config(run(apiVersion=f"{GROUP}/v1alpha1"))],
    "plugin with no mode": [config(run(interactiveMode=None))],
    "plugin that needs a terminal": [config(run(interactiveMode="Always"))],
    "plugin not on the path": [config(run(command="plugin"))],
    "reply of another version": [
        config(run(credential(token="t") | {"apiVersion": f"{GROUP}/v1beta1"}))
    ],
    "reply with no token": [config(run(credential()))],
    "plugin and oidc": [config(run() | oidc())],
    "removed provider": [config(oidc("gcp", **{"access-token": "t"}))],
    "expired with no refresh token": [config(oidc(**{"id-token": id_token(-60)}))],
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_both_are_the_same_caller(both, case):
    theirs, ours = both(*ACCEPTED[case])
    assert ours == theirs != REFUSED


@pytest.mark.parametrize("case", NOT_ACCEPTED)
def test_both_refuse(both, case):
    assert both(*NOT_ACCEPTED[case]) == [REFUSED, REFUSED]


@pytest.mark.parametrize("in_header", [True, False])
def test_kubectl_still_works_after_a_refresh_token_is_spent(both, world, in_header):
    valid = ["0"]

    def issuer(request):
        if request.command == "GET":
            return 200, {}, {"token_endpoint": f"{url}/token"}
        form = parse_qs(request.body.decode())
        known = "Authorization" in request.headers if in_header else "client_secret" in form
        if not known or form["refresh_token"] != valid[-1:]:
            return 400, {}, {"error": "invalid_grant"}
        valid.append(str(len(valid)))
        # Too short to be used twice, so that each command must refresh.
        tokens = {"access_token": "a", "id_token": id_token(5), "refresh_token": valid[-1]}
        return 200, {"Content-Type": "application/json"}, tokens

    with serving(issuer, world.tls) as url:
        settings = {"idp-issuer-url": url, "idp-certificate-authority-data": "@server.crt"}
        settings |= {"id-token": id_token(-60), "refresh-token": "0", "client-secret": "s"}
        order = (both.kindred, both.kubectl, both.kindred)
        assert REFUSED not in both(config(oidc(**settings)), order=order, rewrite=False)
    saved = yaml.safe_load((world.files / "config-0").read_text())["users"][0]["user"]
    assert saved["auth-provider"]["config"]["refresh-token"] == valid[-1] == "3"
