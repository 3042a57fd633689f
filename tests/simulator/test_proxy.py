"""The server behind nginx, which ends TLS and serves it under a path."""

import json
import shutil
import socket
import subprocess

import pytest

from kindred.model.errors import KindredError
from kindred.sandbox.processes import ProcessGroup, free_port
from tests.browser import Browser
from tests.simulator.servers import TOKEN, serving
from tests.simulator.support import write

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {
    listen 127.0.0.1:%d ssl;
    ssl_certificate proxy.crt;
    ssl_certificate_key proxy.key;
    location /lab/ { proxy_pass %s/; client_max_body_size 32m; }
  }
}
"""
CERTIFICATE = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes
    -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -keyout proxy.key -out proxy.crt"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_commands_and_the_page_work_through_it(environment, command, tmp_path, monkeypatch):
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert nginx, "install nginx"
    subprocess.run(CERTIFICATE.split(), cwd=tmp_path, check=True, capture_output=True)
    url = f"https://127.0.0.1:{(port := free_port())}/lab"
    monkeypatch.setenv("KINDRED_EXPERIMENT_SERVER", url)
    monkeypatch.setenv("KINDRED_EXPERIMENT_TOKEN", TOKEN)
    with serving(tmp_path / "db", environment, token=TOKEN) as server, ProcessGroup() as group:
        (config := tmp_path / "nginx.conf").write_text(NGINX % (port, server.url))
        proxy = group.start("nginx", [nginx, "-p", tmp_path, "-c", config, "-e", "stderr"])
        proxy.wait_until(lambda: listens(port))
        with pytest.raises(KindredError, match="its certificate is not trusted"):
            command("list")

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.crt"))
        key = command("submit", write(tmp_path, "iterations: 60")).stdout.strip()
        shown = json.loads(command("show", key, "-o", "json").stdout)
        assert (shown["complete"], shown) == (
            True,
            server.get(f"/experiments/{key}/results").json(),
        )

        with Browser() as tab:
            tab.open("about:blank")
            tab.call("Security.setIgnoreCertificateErrors", ignore=True)
            tab.call("Page.navigate", url=f"{url}#{key}")
            tab.shows("#login:not([hidden])", "token")
            tab.click("#login input")
            tab.type(TOKEN)
            tab.click("#login button")
            tab.shows("#results", "Means of 60 iterations")
            tab.click("#status button", "Clone")
            tab.shows("#status", "new, 0 of 60")
            server.process.kill()
            tab.shows("#stale:not([hidden])", "the server's proxy answers 502")
