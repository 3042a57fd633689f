"""Asks the API server whether it would admit a pod's replacement, by a dry run."""

import re
from typing import Any
from urllib.parse import urlencode

from msgspec import json

from kindred.kube.client import ApiError, Client
from kindred.model.pod import Pod
from kindred.placement.quotas import usage
from kindred.sources.kubernetes.decode.quotas import quota_amounts

_OWNERS = {
    ("apps/v1", "ReplicaSet"): "/apis/apps/v1/namespaces/{}/replicasets",
    ("apps/v1", "StatefulSet"): "/apis/apps/v1/namespaces/{}/statefulsets",
    ("v1", "ReplicationController"): "/api/v1/namespaces/{}/replicationcontrollers",
}
_EXCEEDED = re.compile(r"is forbidden: exceeded quota: \S+, requested: (\S+), used: ")


def admit_replacement(client: Client, pod: Pod, *, surge: bool) -> None:
    """Raises ApiError unless it would be admitted: beside the pod in a `surge`, else after it."""
    base = f"/api/v1/namespaces/{pod.spec.namespace}"
    replacement = _from_template(client, _get(client, f"{base}/pods/{pod.name}"))
    try:
        client.request("POST", f"{base}/pods?dryRun=All", replacement)
    except ApiError as error:
        # Quota is the last step of admission, so all the others have passed.
        if surge or not (exceeded := _EXCEEDED.search(str(error))):
            raise
        freed = usage(pod.spec)
        asked = dict(each.split("=") for each in exceeded[1].split(","))
        needed = freed | quota_amounts(asked, "requested")
        # The error names only the first quota that is exceeded. Scopes are ignored, to be safe.
        for quota in _get(client, f"{base}/resourcequotas")["items"]:
            hard, used = (quota_amounts(quota["status"].get(k, {}), k) for k in ("hard", "used"))
            for name in hard.keys() & needed.keys():
                if used.get(name, hard[name]) - freed.get(name, 0) + needed[name] > hard[name]:
                    why = f"exceeded quota: {quota['metadata']['name']} has too little {name}"
                    raise ApiError(why, status=error.status) from None


def _from_template(client: Client, pod: Any) -> object:
    """Not a copy of the pod, which has the defaults and sidecars that admission gave it then."""
    for ref in pod["metadata"].get("ownerReferences", ()):
        if not (path := _OWNERS.get((ref["apiVersion"], ref["kind"]))):
            continue
        # A list needs no right beyond those of the watch.
        query = urlencode({"fieldSelector": f"metadata.name={ref['name']}"})
        for owner in _get(client, f"{path.format(pod['metadata']['namespace'])}?{query}")["items"]:
            metadata, spec = (owner["spec"]["template"][part] for part in ("metadata", "spec"))
            claims = {c["metadata"]["name"] for c in owner["spec"].get("volumeClaimTemplates", ())}
            volumes = [v for v in pod["spec"].get("volumes", ()) if v["name"] in claims]
            volumes += [v for v in spec.get("volumes", ()) if v["name"] not in claims]
            return {
                "metadata": {
                    "generateName": f"{ref['name']}-",
                    "labels": pod["metadata"].get("labels"),
                    "annotations": metadata.get("annotations"),
                    "ownerReferences": [ref | {"blockOwnerDeletion": False}],
                },
                "spec": spec | {"volumes": volumes},
            }
    raise ApiError("no controller that Kindred knows would create it", status=404)


def _get(client: Client, path: str) -> Any:
    return json.decode(client.request("GET", path))
