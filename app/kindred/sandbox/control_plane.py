"""A real Kubernetes control plane on loopback."""

import os
import secrets
import shutil
import ssl
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import httpx
import yaml

from kindred.sandbox import cleanup
from kindred.sandbox.client import Client
from kindred.sandbox.gates import gate_flags
from kindred.sandbox.processes import Process, ProcessGroup, free_port
from kindred.sandbox.programs import KUBERNETES_VERSION, program

_ETCD_SOCKET = "localhost:2379"
_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,disruption,resourcequota,namespace,"
    "garbagecollector,endpointslice"
)


class ControlPlane:
    """etcd and kube-apiserver from `__enter__` on; the other parts start on request.

    Every `start_` method returns a process that can be paused, resumed and killed.
    """

    api: Client
    api_server: Process
    directory: Path
    kubeconfig: Path

    def __init__(
        self,
        *,
        kubernetes_version: str = KUBERNETES_VERSION,
        api_flags: Sequence[str] = (),
        saved: Path | None = None,
    ) -> None:
        """It starts with the objects of a folder that `save` wrote, if it is given one."""
        self.kubernetes_version = kubernetes_version
        self.token = secrets.token_hex(16)
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self._api_flags, self._saved = api_flags, saved

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._group = stack.enter_context(ProcessGroup())
            self.directory = self._group.directory
            # The API server makes this pair when it first starts. The key signs tokens too.
            self.ca_file = self.directory / "apiserver.crt"
            self._key_file = self.directory / "apiserver.key"
            (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
            self.kubeconfig = self.write_kubeconfig("kubeconfig", token=self.token)
            if self._saved:
                shutil.copytree(self._saved, self.directory / "etcd")
            self._etcd = self._start_etcd()
            self.start_api_server()
            self.api = Client(self.url, token=self.token, ca_file=self.ca_file)
            stack.callback(self.api.close)
            self._built_in = {item["metadata"]["uid"] for item in cleanup.list_all(self.api)}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def processes(self) -> Sequence[Process]:
        return self._group.processes

    def program(self, name: str) -> Path:
        return program(name, kubernetes_version=self.kubernetes_version)

    def write_kubeconfig(self, name: str, *, token: str) -> Path:
        """A kubeconfig for this cluster, in its private directory."""
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
        }
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        url: str = "",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Process:
        """Run a program that ends with the sandbox, and sees none of the user's own settings."""
        inherited = {
            key: value
            for key, value in os.environ.items()
            if not key.upper().startswith(("KINDRED_", "KUBERNETES_", "ETCD_"))
            and not key.upper().endswith("_PROXY")
        }
        environment = {**inherited, "KUBECONFIG": str(self.kubeconfig), **(env or {})}
        return self._group.start(name, command, url=url, env=environment, cwd=cwd)

    def _start_etcd(self) -> Process:
        # It asks for no credentials, so it has no port: only sockets in the private directory.
        # etcd 3.4 wants them named like HOST:PORT, and makes them where it runs.
        url, peer_url = f"unix://{_ETCD_SOCKET}", "unix://localhost:2380"
        flags = [
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
            "--log-level=warn",
        ]
        etcd = self.start("etcd", [self.program("etcd"), *flags], cwd=self.directory)
        etcd.wait_until((self.directory / _ETCD_SOCKET).exists)
        return etcd

    def start_api_server(self) -> Process:
        """Start it again after `api_server.kill()`, at the same address and with the same data."""
        flags = [
            f"--etcd-servers=unix://{_ETCD_SOCKET}",
            f"--cert-dir={self.directory}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self._key_file}",
            f"--service-account-signing-key-file={self._key_file}",
            "--service-account-issuer=https://sandbox.invalid",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            # Streaming lists need a newer etcd than conda-forge has; without one they time out.
            "--feature-gates=WatchList=false",
            *gate_flags(self.kubernetes_version, api_server=True),
            *self._api_flags,
        ]
        command: list[str | Path] = [self.program("kube-apiserver"), *flags]
        self.api_server = self.start("kube-apiserver", command, url=self.url, cwd=self.directory)
        self.api_server.wait_until(lambda: self.ca_file.exists() and self._key_file.exists())
        self._wait_until_ready(self.api_server, "/readyz")
        return self.api_server

    def restart_api_server(self) -> Process:
        self.api_server.kill()
        return self.start_api_server()

    def start_scheduler(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        leader_elect: bool = False,
        kubeconfig: Path | None = None,
    ) -> Process:
        """Run a KubeSchedulerConfiguration, or the default scheduler, with no limit on its rate.

        Leader election is off unless asked for, since a killed leader keeps its lease for 15 s.
        """
        settings: dict[str, Any] = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(config or {}),
            "clientConnection": {
                "kubeconfig": str(kubeconfig or self.kubeconfig),
                "qps": 5000,
                "burst": 5000,
            },
        }
        if not leader_elect:
            settings["leaderElection"] = {"leaderElect": False}
        path = self.directory / f"scheduler-{len(self.processes)}.yaml"
        path.write_text(yaml.safe_dump(settings))
        return self._start_component("kube-scheduler", [f"--config={path}"], ready="/readyz")

    def start_controller_manager(self) -> Process:
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ]
        return self._start_component("kube-controller-manager", flags, ready="/healthz")

    def start_kubelet(self, *fields: str) -> Process:
        """The stand-in that gives bound pods an address, marks them Ready, and ends deletions."""
        command = [sys.executable, "-m", "kindred.sandbox.kubelet", str(self.kubeconfig)]
        return self.start("kubelet", [*command, *fields])

    def start_kindred(
        self,
        *flags: str,
        port: int | None = None,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Run `kindred serve`, and wait until it is ready. Its address is the process's `url`."""
        address = f"127.0.0.1:{port or free_port()}"
        command = [
            *(sys.executable, "-c", "from kindred.cli.main import main; main()", "serve"),
            *("--kubeconfig", str(kubeconfig or self.kubeconfig), "--listen", address, *flags),
        ]
        kindred = self.start("kindred", command, url=f"http://{address}", env=env)
        # The first start compiles the planner.
        self._wait_until_ready(kindred, "/readyz", timeout=280)
        return kindred

    def save(self, folder: Path) -> None:
        """Copy every object to a new folder. That is far quicker to start from than to repeat."""
        self._etcd.pause()
        try:
            shutil.copytree(self.directory / "etcd", folder)
        finally:
            self._etcd.resume()

    def clear(self) -> None:
        """Delete every object made since the start. Processes go on running."""
        cleanup.delete_all(self.api, keep=self._built_in)

    def reset(self) -> None:
        """Go back to an empty cluster, with only etcd and the API server running."""
        for process in self.processes:
            if process in (self._etcd, self.api_server):
                process.resume()
            else:
                process.kill()
        if not self.api_server.running:
            self.start_api_server()
        self.clear()

    def _start_component(self, name: str, flags: Sequence[str], *, ready: str) -> Process:
        port = free_port()
        serving = [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self._key_file}",
        ]
        command: list[str | Path] = [self.program(name), *flags, *serving]
        command += gate_flags(self.kubernetes_version)
        process = self.start(name, command, url=f"https://127.0.0.1:{port}")
        self._wait_until_ready(process, ready)
        return process

    def _wait_until_ready(self, process: Process, path: str, *, timeout: float = 120) -> None:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if process.url.startswith("https:"):
            trust.load_verify_locations(self.ca_file)
        with httpx.Client(verify=trust, trust_env=False, timeout=5) as http:

            def ready() -> bool:
                try:
                    return http.get(process.url + path).is_success
                except httpx.TransportError:
                    return False

            process.wait_until(ready, timeout=timeout)
