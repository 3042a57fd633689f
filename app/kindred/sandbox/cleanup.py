"""Emptying a cluster, with or without its controllers running."""

from collections.abc import Iterable, Set

from kindred.sandbox.client import ApiError, Client, Object, key_of
from kindred.sandbox.processes import wait_for

# The API server keeps these itself.
_OWN_KINDS = {
    "APIService",
    "FlowSchema",
    "IPAddress",
    "PriorityLevelConfiguration",
    "ServiceCIDR",
}
_OWN_KEYS = {
    "default",
    "default/kubernetes",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    "kube-system/extension-apiserver-authentication",
    "kube-system/kube-apiserver-legacy-service-account-token-tracking",
}
# Owners go before what they would create again, and containers after what they hold.
_LAST = (
    *("ReplicaSet", "Pod", "EndpointSlice", "Node", "Event"),
    *("CustomResourceDefinition", "Namespace"),
)


def list_all(api: Client, kinds: Iterable[str] = ()) -> list[Object]:
    """Every object of these kinds, or of all that can be deleted, in a good order to do so."""
    kinds = kinds or [
        kind
        for kind, resource in api.discover().items()
        if {"list", "delete"} <= set(resource.verbs) and kind not in _OWN_KINDS
    ]
    found: list[Object] = []
    for kind in sorted(kinds, key=lambda kind: _LAST.index(kind) if kind in _LAST else -1):
        try:
            found += (item for item in api.list(kind) if key_of(item) not in _OWN_KEYS)
        except ApiError as error:
            if error.status != 404:  # A custom kind on its way out.
                raise
    return found


def delete_all(api: Client, *, keep: Set[str]) -> None:
    """Delete every object whose UID is not in `keep`, and wait until all are gone."""
    # After the first pass, only the kinds that it found and those that controllers make.
    kinds: set[str] = set()

    def delete_remaining() -> bool:
        left = [
            item
            for item in list_all(api, kinds)
            if item["metadata"]["uid"] not in keep
            and "apiserver.kubernetes.io/identity" not in item["metadata"].get("labels", ())
        ]
        kinds.update(_LAST, (item["kind"] for item in left))
        for item in left:
            try:
                _force_delete(api, item)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        return not left

    wait_for(delete_remaining, "the cluster to be empty", interval=0)


def _force_delete(api: Client, item: Object) -> None:
    kind, key = item["kind"], key_of(item)
    api.delete(kind, key, grace=0)
    if item["metadata"].get("finalizers"):
        api.patch(kind, key, {"metadata": {"finalizers": None}})
    if kind == "Namespace":
        api.request("PUT", f"{api.path(kind, key)}/finalize", api.get(kind, key) | {"spec": {}})
