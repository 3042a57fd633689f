import json
import os
import ssl
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import yaml

from kindred.kube import credentials
from kindred.kube.client import ApiError, Client
from kindred.model.errors import InputError
from tests.kube.support import certify, credential, id_token, kubeconfig, plugin, serving

REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


TRUST = {"certificate-authority": "tls.crt"}


@pytest.fixture
def tls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return certify(tmp_path, "tls")


def echo(request):
    return 200, {}, request.headers["Authorization"]


def sent_with(path):
    with closing(Client.connect(path)) as client:
        return json.loads(client.request("GET", "/"))


def test_impersonation(cluster, tmp_path):
    user = {"token": cluster.token, "as": "nobödy", "as-uid": "7", "as-groups": ["a", "b"]}
    user["as-user-extra"] = {"example.com/team": ["x", "y"]}
    trust = {"certificate-authority": str(cluster.ca_file)}
    with closing(Client.connect(kubeconfig(tmp_path, user=user, server=cluster.url, **trust))) as c:
        with pytest.raises(ApiError, match="403"):
            c.request("GET", "/api/v1/nodes")
        with pytest.raises(ApiError, match="403"):
            next(c.stream("/api/v1/nodes?watch=true", timeout=30, opened=lambda _: None))
        assert json.loads(c.request("POST", REVIEW, {}))["status"]["userInfo"] == {
            "username": "nobödy",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"example.com/team": ["x", "y"]},
        }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_files_saved_on_windows(tmp_path, tls, encoding):
    with serving(echo, tls) as url:
        path = kubeconfig(tmp_path, user={"tokenFile": "token"}, server=url, **TRUST)
        path.write_text(f"# Zugang für Tests\n{path.read_text()}", encoding, newline="\r\n")
        (tmp_path / "token").write_text("abcdef.0123456789\n", encoding, newline="\r\n")
        assert sent_with(path) == "Bearer abcdef.0123456789"


def test_a_plugin_can_ask_the_user_while_output_is_redirected(tmp_path, tls, capfd):
    code = "import sys; print('enter ABCD', file=sys.stderr); print(sys.argv[1])"
    user = plugin(code)
    user["exec"]["args"].append(json.dumps(credential(token="t")))
    with serving(echo, tls) as url:
        assert sent_with(kubeconfig(tmp_path, user=user, server=url, **TRUST)) == "Bearer t"
    assert capfd.readouterr() == ("", "enter ABCD\n")


@pytest.mark.parametrize(("year", "expected"), [(2000, "Bearer new"), (2999, "Bearer old")])
def test_a_plugin_runs_again_only_when_its_token_expires(
    tmp_path, tls, monkeypatch, year, expected
):
    monkeypatch.setattr(credentials, "_CHECK_SECONDS", 0)
    reply, user = tmp_path / "reply", plugin("print(open('reply').read())")
    old = credential(token="old", expirationTimestamp=f"{year}-01-01T00:00:00.123456789Z")
    reply.write_text(json.dumps(old))
    with serving(echo, tls) as url:
        client = Client.connect(kubeconfig(tmp_path, user=user, server=url, **TRUST))
        reply.write_text(json.dumps(credential(token="new")))
        with closing(client):
            assert json.loads(client.request("GET", "/")) == expected


def test_a_plugin_may_give_a_certificate(tmp_path, tls):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(tmp_path / "tls.crt")
    certificate, key = ((tmp_path / f"tls.{kind}").read_text() for kind in ("crt", "key"))
    reply = json.dumps(credential(clientCertificateData=certificate, clientKeyData=key))
    with serving(lambda _: (200, {}, "welcome"), tls) as url:
        path = kubeconfig(tmp_path, user=plugin(f"print({reply!r})"), server=url, **TRUST)
        assert sent_with(path) == "welcome"


@pytest.fixture
def oidc(tmp_path, tls):
    """Writes a kubeconfig with an expired token. Also gives the requests that its issuer got."""
    asked, fresh = [], id_token(3600)

    def issuer(request):
        asked.append(request.path)
        if request.command == "GET":
            return 200, {}, {"token_endpoint": f"{issuer_url}/token"}
        assert parse_qs(request.body.decode())["refresh_token"] == ["first"]
        return 200, {}, {"access_token": "a", "id_token": fresh, "refresh_token": "second"}

    def write(**more):
        config = {"client-id": "k", "client-secret": "s", "idp-issuer-url": issuer_url}
        config |= {"id-token": id_token(-60), "refresh-token": "first", **more}
        user = {"auth-provider": {"name": "oidc", "config": config}}
        return kubeconfig(tmp_path, user=user, server=url, **TRUST)

    with serving(issuer, tls) as issuer_url, serving(echo, tls) as url:
        yield write, asked, fresh


def test_a_refreshed_token_is_saved_for_kubectl(tmp_path, monkeypatch, oidc):
    write, asked, fresh = oidc
    path, other = write(**{"idp-certificate-authority": "tls.crt"}), tmp_path / "other"
    path.write_text(path.read_text() + "extensions: [{name: 'y', extension: '1e3'}]\n")
    path.chmod(0o600)
    other.write_text("current-context: c # untouched\n")
    expected = yaml.safe_load(path.read_text())
    monkeypatch.setenv("KUBECONFIG", f"{other}{os.pathsep}{path}")
    assert sent_with(None) == sent_with(None) == f"Bearer {fresh}"
    assert asked.count("/token") == 1
    tokens = {"id-token": fresh, "refresh-token": "second"}
    expected["users"][0]["user"]["auth-provider"]["config"] |= tokens
    assert yaml.safe_load(path.read_text()) == expected
    assert "'y'" in path.read_text()
    assert "'1e3'" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert "untouched" in other.read_text()


def test_an_issuer_with_an_unknown_certificate_is_not_believed(oidc):
    write, asked, _ = oidc
    with pytest.raises(InputError, match="auth-provider did not refresh"):
        Client.connect(write())
    assert not asked


def test_a_token_that_cannot_be_saved_is_not_refreshed_twice(monkeypatch, caplog, oidc):
    def read_only(path, mode="r", *rest, **options):
        if "+" in mode:
            raise OSError(30, "Read-only file system")
        return opened(path, mode, *rest, **options)

    write, asked, fresh = oidc
    path, opened = write(**{"idp-certificate-authority": "tls.crt"}), Path.open
    monkeypatch.setattr(Path, "open", read_only)
    given = credentials.Credentials(path, None)
    given.reload()
    assert (fresh in given.headers(), asked.count("/token")) == (True, 1)
    assert "Cannot save the new token" in caplog.text


def test_a_running_command_stays_with_its_context(tmp_path, tls):
    path = kubeconfig(tmp_path, user={"token": "old"}, server="https://127.0.0.1:1")
    given, config = credentials.Credentials(path, None), yaml.safe_load(path.read_text())
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "u"}})
    config["clusters"].append({"name": "other", "cluster": {"server": "https://127.0.0.1:2"}})
    config["users"][0]["user"]["token"] = "new"
    path.write_text(yaml.safe_dump(config | {"current-context": "other"}))
    given.reload()
    assert (given.endpoint.port, given.headers()) == (1, "Authorization: Bearer new\r\n")


def test_a_rotated_token_is_used_before_the_old_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_CHECK_SECONDS", 0)
    (tmp_path / "token").write_text("old")
    path = kubeconfig(tmp_path, user={"tokenFile": "token"}, server="https://127.0.0.1:1")
    given = credentials.Credentials(path, None)
    (tmp_path / "token").write_text("new")
    assert given.headers() == "Authorization: Bearer new\r\n"
