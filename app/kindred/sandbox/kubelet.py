"""A stand-in for every node's kubelet. It runs no container."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from ipaddress import IPv4Network
from pathlib import Path

import httpx

from kindred.formats import yaml_stream
from kindred.sandbox.client import ApiError, Client, Object, key_of

_CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
# Clear of the Services' range. Nothing listens at these addresses.
_POD_NETWORK = IPv4Network("10.128.0.0/9")


def _address(pod: Object) -> str:
    """No two pods share a revision of etcd, so this is unique even across a restart."""
    return str(_POD_NETWORK[int(pod["metadata"]["resourceVersion"]) % _POD_NETWORK.num_addresses])


def mark_ready(api: Client, pod: Object, address: str) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {
        "phase": "Running",
        "startTime": now,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [
            {"type": name, "status": "True", "lastTransitionTime": now} for name in _CONDITIONS
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "ready": True,
                "started": True,
                "state": {"running": {"startedAt": now}},
            }
            for container in pod["spec"]["containers"]
        ],
    }
    with _unless_outdated():
        patch = {"metadata": _same_pod(pod), "status": status}
        api.patch("Pod", key_of(pod), patch, subresource="status")


def finish_deletion(api: Client, pod: Object) -> None:
    with _unless_outdated():
        options = {"gracePeriodSeconds": 0, "preconditions": _same_pod(pod)}
        api.request("DELETE", api.path("Pod", key_of(pod)), options)


def _same_pod(pod: Object) -> Object:
    """The UID keeps a late event from touching a newer pod of the same name."""
    return {"uid": pod["metadata"]["uid"]}


@contextmanager
def _unless_outdated() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise


def run(api: Client, *fields: str) -> None:
    """A status that someone else sets later is kept. Field selectors narrow the pods."""
    while True:
        with suppress(httpx.TransportError, ApiError):
            for change, pod in api.watch("Pod", fields=",".join(["spec.nodeName!=", *fields])):
                if change == "DELETED":
                    continue
                if "deletionTimestamp" in pod["metadata"]:
                    finish_deletion(api, pod)
                elif pod["status"]["phase"] == "Pending":
                    mark_ready(api, pod, _address(pod))
        time.sleep(0.2)


def connect(kubeconfig: Path) -> Client:
    config = yaml_stream.single(kubeconfig.read_text(), name=str(kubeconfig)).value
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    ca_file = Path(cluster["certificate-authority"])
    return Client(cluster["server"], token=user["token"], ca_file=ca_file)


if __name__ == "__main__":
    run(connect(Path(sys.argv[1])), *sys.argv[2:])
