"""A kubelet for the chart's own pods, which runs their containers as local processes.

Only these differ from a real pod: ports are free ones on loopback, mounts are folders, the
ServiceAccount's token comes in a kubeconfig, and a container that ends is not started again.
"""

import base64
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import NamedTuple, Self

import httpx
import yaml

from kindred.sandbox.client import ApiError, Object, key_of
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.kubelet import finish_deletion, mark_ready
from kindred.sandbox.processes import Process, free_port

KINDRED = [sys.executable, "-c", "from kindred.cli.main import main; main()"]
# What means something else outside a pod: the chart's ports, its mounts and Redis's name.
_INSIDE = re.compile(r"\b(?:88\d\d|1025\d|6379)\b|/etc/kindred[-a-z]*|(?<=//)kindred-redis")
_REDIS_PORT = "6379"
# Clear of the stand-in's pods, and of the Services.
_POD_NETWORK = IPv4Network("10.127.0.0/16")
_PAUSE_SECONDS = 0.25


class Container(NamedTuple):
    spec: Object
    process: Process
    env: dict[str, str]
    # The local port or folder for each of the pod's own.
    local: Mapping[str, str]

    def port(self, name: str) -> int:
        (number,) = (port["containerPort"] for port in self.spec["ports"] if port["name"] == name)
        return int(self.local[str(number)])


class _Pod:
    def __init__(self, item: Object, folder: Path, shared: Mapping[str, str]) -> None:
        self.item, self.folder, self.ready = item, folder, False
        self.local: dict[str, str] = defaultdict(lambda: str(free_port()), shared)
        self.containers: dict[str, Container] = {}

    def moved(self, text: str) -> str:
        return _INSIDE.sub(lambda match: self.local[match[0]], text)


class LocalPods:
    """From `__enter__` on, it runs the bound pods of one namespace. `env` is added to each."""

    def __init__(
        self, cluster: ControlPlane, namespace: str, *, env: Mapping[str, str] | None = None
    ) -> None:
        self._cluster, self._api, self._namespace = cluster, cluster.api, namespace
        self._env = dict(env or {})
        self._shared = {_REDIS_PORT: str(free_port()), "kindred-redis": "127.0.0.1"}
        self._pods: dict[str, _Pod] = {}
        self._addresses = _POD_NETWORK.hosts()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="local-pods", daemon=True)
        # As a kubelet does, it takes the scheduler's self-signed certificate on trust.
        self._http = httpx.Client(verify=False, trust_env=False)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._http.close()

    def containers(self, name: str) -> list[Container]:
        """Those of this name in the pods that have become ready, oldest first."""
        pods = [pod for pod in self._pods.copy().values() if pod.ready]
        return [pod.containers[name] for pod in pods if name in pod.containers]

    def _run(self) -> None:
        while not self._stopping.wait(_PAUSE_SECONDS):
            with suppress(httpx.TransportError, ApiError):
                self._sync()

    def _sync(self) -> None:
        listed = self._api.list("Pod", self._namespace, fields="spec.nodeName!=")
        deleted = [item for item in listed if "deletionTimestamp" in item["metadata"]]
        live = {item["metadata"]["uid"]: item for item in listed if item not in deleted}
        for uid in self._pods.keys() - live.keys():
            for container in self._pods.pop(uid).containers.values():
                container.process.terminate()
        for item in deleted:
            finish_deletion(self._api, item)
        for uid, item in live.items():
            if item["status"]["phase"] in ("Pending", "Running"):
                self._pods.setdefault(uid, _Pod(item, self._cluster.directory / uid, self._shared))
                # A container waits for the Secret or the key that it refers to.
                with suppress(ApiError, _Missing):
                    self._tend(self._pods[uid])

    def _tend(self, pod: _Pod) -> None:
        spec = pod.item["spec"]
        self._mount(pod)
        for each in spec["containers"]:
            if each["name"] not in pod.containers:
                pod.containers[each["name"]] = self._start(pod, each)
        processes = [container.process for container in pod.containers.values()]
        if spec["restartPolicy"] == "Never" and not any(one.running for one in processes):
            phase = "Failed" if any(one.terminate() for one in processes) else "Succeeded"
            patch = {"status": {"phase": phase}}
            self._api.patch("Pod", key_of(pod.item), patch, subresource="status")
        elif not pod.ready and all(map(self._is_ready, pod.containers.values())):
            pod.ready = True
            mark_ready(self._api, pod.item, str(next(self._addresses)))

    def _mount(self, pod: _Pod) -> None:
        """ConfigMaps once, and Secrets whenever they change."""
        volumes = {volume["name"]: volume for volume in pod.item["spec"].get("volumes", ())}
        for container in pod.item["spec"]["containers"]:
            for mount in container.get("volumeMounts", ()):
                pod.local[mount["mountPath"]] = str(pod.folder / mount["name"])
        for name, volume in volumes.items():
            files: dict[str, bytes] = {}
            if "configMap" in volume and not pod.containers:
                found = self._read("ConfigMap", volume["configMap"]["name"])
                files = _decoded(found.get("binaryData", {}))
                files |= {key: pod.moved(text).encode() for key, text in found["data"].items()}
            elif "secret" in volume:
                with suppress(ApiError):
                    files = _decoded(self._read("Secret", volume["secret"]["secretName"])["data"])
            (folder := pod.folder / name).mkdir(parents=True, exist_ok=True)
            for key, data in files.items():
                (folder / ".next").write_bytes(data)
                (folder / ".next").replace(folder / key)

    def _start(self, pod: _Pod, spec: Object) -> Container:
        env = dict(self._env)

        def expanded(text: str) -> str:
            return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], pod.moved(text))

        for each in spec.get("env", ()):
            source = each.get("valueFrom")
            env[each["name"]] = self._look_up(pod, source) if source else expanded(each["value"])
        env["KUBECONFIG"] = kubeconfig = self._kubeconfig(pod)
        arguments = [expanded(each) for each in spec["args"]]
        if spec["name"] == "kube-scheduler":
            path = Path(pod.moved("/etc/kindred/scheduler.yaml"))
            config = yaml.safe_load(path.read_text())
            config.setdefault("clientConnection", {})["kubeconfig"] = kubeconfig
            path.write_text(yaml.safe_dump(config))
            arguments += [
                f"--{job}-kubeconfig={kubeconfig}" for job in ("authentication", "authorization")
            ]
        name, *words = spec.get("command", ["kindred"])
        command = KINDRED if name == "kindred" else [str(self._cluster.program(name))]
        process = self._cluster.start(spec["name"], [*command, *words, *arguments], env=env)
        return Container(spec, process, env, pod.local)

    def _kubeconfig(self, pod: _Pod) -> str:
        if not (account := pod.item["spec"].get("serviceAccountName")):
            return os.devnull
        path = self._api.path("ServiceAccount", f"{self._namespace}/{account}") + "/token"
        # A kubelet would renew a shorter one.
        reply = self._api.request("POST", path, {"spec": {"expirationSeconds": 30 * 86400}})
        name = f"{pod.folder.name}-{len(pod.containers)}.conf"
        return str(self._cluster.write_kubeconfig(name, token=reply["status"]["token"]))

    def _read(self, kind: str, name: str) -> Object:
        return self._api.get(kind, f"{self._namespace}/{name}")

    def _look_up(self, pod: _Pod, source: Object) -> str:
        if reference := source.get("secretKeyRef"):
            data = _decoded(self._read("Secret", reference["name"]).get("data", {}))
            if reference["key"] not in data:
                raise _Missing
            return data[reference["key"]].decode()
        part, field = source["fieldRef"]["fieldPath"].split(".")
        return "127.0.0.1" if part == "status" else str(pod.item[part][field])

    def _is_ready(self, container: Container) -> bool:
        for name in ("startupProbe", "livenessProbe", "readinessProbe"):
            if probe := container.spec.get(name, {}).get("httpGet"):
                address = f"{probe['scheme'].lower()}://127.0.0.1:{container.port(probe['port'])}"
                try:
                    self._http.get(address + probe["path"]).raise_for_status()
                except httpx.HTTPError:
                    return False
        return True


class _Missing(Exception):
    pass


def _decoded(data: Mapping[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in data.items()}
