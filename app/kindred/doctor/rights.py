"""Whether the credentials may do all that `serve` would with these settings."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import MsgspecError, json

from kindred.doctor.findings import Finding, Outcome
from kindred.doctor.setup import Setup
from kindred.kube import webhooks
from kindred.kube.client import ApiError, Client
from kindred.model.group import GROUP
from kindred.model.snapshot import Snapshot
from kindred.rebalance.live.checkpoint import checkpoint_lease
from kindred.sources.kubernetes.watch import watched_kinds

_GROUPS = "release groups from their gates"
_DELETION_ORDER = "choose which pods go in a scale-down"
_CHART_VALUES = {_GROUPS: "allow.groups=true", _DELETION_ORDER: "deletionOrder=on"}


class Right(NamedTuple):
    # Completes "so it cannot ...".
    purpose: str
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""


def needed(setup: Setup, *, groups: bool) -> Iterator[Right]:
    for kind in watched_kinds(config_maps=setup.config_maps):
        for verb in ("list", "watch"):
            group = kind.api_version.rpartition("/")[0]
            yield Right("see the whole cluster", verb, group, kind.plural)
    yield Right("bind pods", "create", "", "pods/binding")
    yield Right("bind pods", "get", "", "pods")
    yield Right("explain its decisions in Events", "create", "", "events")
    if setup.deletion_order:
        yield Right(_DELETION_ORDER, "patch", "", "pods")
    if groups:
        yield Right(_GROUPS, "patch", "", "pods")
    if setup.lease:
        space, _, name = setup.lease.partition("/")
        yield Right("tell which replica leads", "get", "coordination.k8s.io", "leases", space, name)
    if setup.store:
        yield Right("name its keys in Redis", "get", "", "namespaces", name="kube-system")
    if setup.reviews_tokens:
        purpose = "check who asks for the page"
        yield Right(purpose, "create", "authentication.k8s.io", "tokenreviews")
        yield Right(purpose, "create", "authorization.k8s.io", "subjectaccessreviews")
    if setup.own_certificate:
        purpose = "have its webhook trusted"
        for verb in ("get", "patch"):
            yield Right(purpose, verb, webhooks.GROUP, webhooks.RESOURCE, name=webhooks.NAME)
    if setup.manage_routing == "on":
        yield Right("manage routing", "patch", "", "services")
    if setup.rebalance == "on":
        space, _, name = checkpoint_lease(setup.lease, setup.scheduler).partition("/")
        leases = "coordination.k8s.io", "leases", space
        yield Right("start a record of its moves", "create", *leases)
        for verb in ("get", "update"):
            yield Right("record its moves", verb, *leases, name)
    if setup.rebalance != "off":
        yield Right("rebalance", "list", "policy", "poddisruptionbudgets")
    if setup.rebalance == "on":
        yield Right("rebalance", "create", "", "pods/eviction")
        yield Right("rebalance", "create", "", "pods")


def check_rights(setup: Setup, snapshot: Snapshot) -> Outcome:
    """Raises ApiError."""
    groups = any(pod.group or GROUP in pod.gates for pod in snapshot.pods.values())
    client, rights = setup.client, list(needed(setup, groups=groups))
    with ThreadPoolExecutor(8) as pool:
        allowed = list(pool.map(lambda right: is_allowed(client, right), rights))
    missing: dict[str, list[Right]] = {}
    for right, granted in zip(rights, allowed, strict=True):
        if not granted:
            missing.setdefault(right.purpose, []).append(right)
    user = _user(client)
    findings = [_finding(user, purpose, some) for purpose, some in missing.items()]
    return Outcome(f"{user} has {sum(allowed)} of the {len(rights)} rights needed", findings)


def _finding(user: str, purpose: str, rights: list[Right]) -> Finding:
    verbs: dict[tuple[str, str], list[str]] = {}
    for right in rights:
        verbs.setdefault((right.group, right.resource), []).append(right.verb)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (group, resource), its_verbs in verbs.items():
        resources.setdefault((group, tuple(its_verbs)), []).append(resource)
    space, name = rights[0].namespace, rights[0].name
    only = f", resourceNames: [{name}]" if name else ""
    denied, rules = [], []
    for (group, some), names in resources.items():
        denied.append(f"{' or '.join(some)} {', '.join(names)}")
        rules.append(
            f'- {{apiGroups: ["{group}"], resources: [{", ".join(names)}], '
            f"verbs: [{', '.join(some)}]{only}}}"
        )
    role = f"a Role in {space}" if space else "a ClusterRole"
    values = _CHART_VALUES.get(purpose, "these settings")
    return Finding(
        "problem",
        f"Kindred cannot {purpose}: {user} may not {'; '.join(denied)}.",
        "\n".join([f"Upgrade the chart with {values}, or bind it {role} with:", *rules]),
    )


def is_allowed(client: Client, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {
        "verb": right.verb,
        "group": right.group,
        "resource": resource,
        "subresource": subresource,
        "namespace": right.namespace,
        "name": right.name,
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return _ask(client, path, {"spec": {"resourceAttributes": attributes}}).get("allowed") is True


def _user(client: Client) -> str:
    with suppress(ApiError, KeyError):
        status = _ask(client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return str(status["userInfo"]["username"])
    return "this user"


def _ask(client: Client, path: str, body: object) -> dict[str, Any]:
    """A review is a POST, but the API server stores nothing of it."""
    try:
        return dict(json.decode(client.request("POST", path, body))["status"])
    except (MsgspecError, LookupError, TypeError, ValueError):
        raise ApiError("the answer is not that of a Kubernetes API server") from None
