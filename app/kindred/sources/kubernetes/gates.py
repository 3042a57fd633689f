"""Finds the pods that wait at Kindred's scheduling gate, and lets them through."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import quote

from kindred.kube.client import ApiError, Client
from kindred.kube.watch import pages
from kindred.model.group import GROUP
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.membership import membership

_AT_ONCE = 8


class PodRef(NamedTuple):
    namespace: str
    name: str
    uid: str


def gated_pods(client: Client, namespace: str = "") -> Iterator[tuple[str, PodRef]]:
    """Each with the name of its group, which is empty if it names none. Raises ApiError."""
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    for page in pages(client, f"/api/v1{scope}/pods", fields="spec.nodeName=", type=wire.Pod):
        for pod in page.items:
            meta = pod.metadata
            if any(gate.name == GROUP for gate in pod.spec.scheduling_gates):
                member = membership(meta.labels, meta.annotations)
                yield member.name if member else "", PodRef(meta.namespace, meta.name, meta.uid)


def open_gates(client: Client, pods: Sequence[PodRef]) -> dict[PodRef, ApiError]:
    """Removes Kindred's gate alone, and returns the failures. Repeating it is safe."""

    def open_one(pod: PodRef) -> ApiError | None:
        # The UID keeps the patch from a newer pod of the same name.
        patch = {
            "metadata": {"uid": pod.uid},
            "spec": {"schedulingGates": [{"$patch": "delete", "name": GROUP}]},
        }
        path = f"/api/v1/namespaces/{quote(pod.namespace)}/pods/{quote(pod.name)}"
        try:
            client.request(
                "PATCH", path, patch, content_type="application/strategic-merge-patch+json"
            )
        except ApiError as error:
            gone = error.status == 404 or (error.status == 422 and "metadata.uid" in str(error))
            return None if gone else error
        return None

    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="gate") as pool:
        errors = zip(pods, pool.map(open_one, pods), strict=True)
        return {pod: error for pod, error in errors if error}
