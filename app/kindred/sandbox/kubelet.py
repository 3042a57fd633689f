"""A stand-in for every node's kubelet. It runs no container."""

import sys
import time
from contextlib import suppress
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


def _sync_pod(api: Client, pod: Object) -> None:
    """Finish a deletion, or start a new pod. A status that someone else sets later is kept."""
    # The UID keeps a late event from touching a newer pod of the same name.
    same_pod = {"uid": pod["metadata"]["uid"]}
    if "deletionTimestamp" in pod["metadata"]:
        options = {"gracePeriodSeconds": 0, "preconditions": same_pod}
        api.request("DELETE", api.path("Pod", key_of(pod)), options)
    elif pod["status"]["phase"] == "Pending":
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {
            "phase": "Running",
            "startTime": now,
            "podIP": _address(pod),
            "podIPs": [{"ip": _address(pod)}],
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
        patch = {"metadata": same_pod, "status": status}
        api.patch("Pod", key_of(pod), patch, subresource="status")


def run(api: Client) -> None:
    while True:
        with suppress(httpx.TransportError, ApiError):
            for change, pod in api.watch("Pod", fields="spec.nodeName!="):
                try:
                    if change != "DELETED":
                        _sync_pod(api, pod)
                except ApiError as error:
                    if error.status not in (404, 409, 422):
                        raise
        time.sleep(0.2)


if __name__ == "__main__":
    config = yaml_stream.single(Path(sys.argv[1]).read_text(), name=sys.argv[1]).value
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    ca_file = Path(cluster["certificate-authority"])
    run(Client(cluster["server"], token=user["token"], ca_file=ca_file))
