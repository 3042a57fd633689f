"""Asks the API server whether it would admit a pod's replacement, by a dry run."""

import re
from typing import Any
from urllib.parse import urlencode

from frozendict import frozendict
from msgspec import json
from msgspec.structs import replace

from kindred.kube.client import ApiError, Client
from kindred.model.group import GROUP
from kindred.model.pod import Pod, PodSpec
from kindred.placement.quotas import usage
from kindred.sources.kubernetes.decode.kinds import decode
from kindred.sources.kubernetes.decode.quotas import quota_amounts

_OWNERS = {
    ("apps/v1", "ReplicaSet"): "/apis/apps/v1/namespaces/{}/replicasets",
    ("apps/v1", "StatefulSet"): "/apis/apps/v1/namespaces/{}/statefulsets",
    ("v1", "ReplicationController"): "/api/v1/namespaces/{}/replicationcontrollers",
}
_SET_BY_ADMISSION = (
    "node_selector",
    "node_terms",
    "tolerations",
    "host_ports",
    "priority",
)
_EXCEEDED = re.compile(r"is forbidden: exceeded quota: \S+, requested: (\S+), used: ")


def admit_replacement(client: Client, pod: Pod, *, surge: bool) -> PodSpec:
    """The spec that it would have. Raises ApiError unless it would be admitted.

    In a `surge` it comes beside the pod, and otherwise after it.
    """
    base = f"/api/v1/namespaces/{pod.spec.namespace}"
    running = _get(client, f"{base}/pods/{pod.name}")
    replacement = _from_template(client, running)
    try:
        reply = client.request("POST", f"{base}/pods?dryRun=All", replacement)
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
        # There is no admitted pod to look at, only the template and what the quota counted.
        if grown := [name for name in needed if needed[name] > freed.get(name, 0)]:
            raise ApiError(f"it would need more {grown[0]}, and the quota is full") from None
        if pod.placed_by:
            raise ApiError("the quota is full, so its scheduler cannot be told") from None
        _check_schedulable(replacement["spec"])
        return pod.spec
    own = {each["name"] for each in replacement["spec"]["containers"]}
    return _as_admitted(reply, running, own, pod.spec)


def _as_admitted(reply: bytes, running: Any, own: set[str], spec: PodSpec) -> PodSpec:
    admitted, record = json.decode(reply)["spec"], decode("Pod", reply).value
    _check_schedulable(admitted)
    if admitted["schedulerName"] != spec.scheduler:
        raise ApiError(f"it would name the scheduler {admitted['schedulerName']}")
    # Sidecars may be newer, as after any restart.
    images = {each["name"]: each["image"] for each in running["spec"]["containers"]}
    for each in admitted["containers"]:
        if each["name"] in own and images.get(each["name"]) != each["image"]:
            raise ApiError(f"its container {each['name']} would run another image")
    if record.pins.reason:
        raise ApiError(f"it would have {record.pins.reason}")
    return replace(
        spec,
        requests=frozendict({**spec.requests, **record.shape.spec.requests}),
        # The index adds rules of its own, for claims and Services.
        peer_rules=tuple(dict.fromkeys(spec.peer_rules + record.shape.spec.peer_rules)),
        **{name: getattr(record.shape.spec, name) for name in _SET_BY_ADMISSION},
    )


def _check_schedulable(new: Any) -> None:
    """Raises ApiError if Kindred would have no say in where it goes."""
    if node := new.get("nodeName"):
        raise ApiError(f"it would be bound to {node} at once")
    if gates := [g["name"] for g in new.get("schedulingGates", ()) if g["name"] != GROUP]:
        raise ApiError(f"it would wait at the gate {gates[0]}")


def _from_template(client: Client, pod: Any) -> Any:
    """Not a copy of the pod, which has the defaults and sidecars that admission gave it then."""
    for ref in pod["metadata"].get("ownerReferences", ()):
        if not (path := _OWNERS.get((ref["apiVersion"], ref["kind"]))):
            continue
        # A list needs no right beyond those of the watch.
        query = urlencode({"fieldSelector": f"metadata.name={ref['name']}"})
        for owner in _get(client, f"{path.format(pod['metadata']['namespace'])}?{query}")["items"]:
            if owner["metadata"]["uid"] != ref["uid"] or "deletionTimestamp" in owner["metadata"]:
                continue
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
