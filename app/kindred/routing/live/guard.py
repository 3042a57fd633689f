"""Takes Kindred's routing back while Kindred is down, or no longer has the right to it.

No Helm hook can do that: a rollback runs only the hooks of the revision that it returns to. So the
guard's objects outlive the release, and it removes them itself. On an uninstall the hook does so,
since the namespace may be deleted next, and the guard with it.
"""

import logging
from collections.abc import Callable

import msgspec
from msgspec import Struct

from kindred.kube.client import ApiError, Client
from kindred.routing.live.client import apply, routed_services

_log = logging.getLogger(__name__)

NAME = "kindred-routing-guard"
_RBAC = "rbac.authorization.k8s.io/v1"
# Longer than a restart takes, since routing that is taken back costs fees until it is set again.
DOWN_SECONDS = 60.0


class _Rule(Struct):
    resources: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()


class _Metadata(Struct):
    uid: str


class _Role(Struct):
    metadata: _Metadata
    rules: tuple[_Rule, ...] | None = None


class _Status(Struct, rename="camel"):
    ready_replicas: int = 0


class _Deployment(Struct):
    status: _Status


def remove(client: Client, namespace: str) -> None:
    """With another account than the guard's, which may be removing itself meanwhile."""
    for kind in (
        f"/apis/apps/v1/namespaces/{namespace}/deployments",
        f"/apis/{_RBAC}/clusterrolebindings",
        f"/apis/{_RBAC}/clusterroles",
        f"/api/v1/namespaces/{namespace}/serviceaccounts",
    ):
        try:
            client.request("DELETE", f"{kind}/{NAME}")
        except ApiError as error:
            if error.status != 404:
                raise


class Guard:
    def __init__(self, client: Client, namespace: str, clock: Callable[[], float]) -> None:
        self._client, self._namespace, self._clock = client, namespace, clock
        self._due = clock() + DOWN_SECONDS
        # Whether Kindred had lost its right by the last step too, so that no write is under way.
        self._revoked = self._removed = False
        self._problem = ""

    def step(self) -> None:
        """Call it every few seconds. What fails is tried again then."""
        if self._removed:
            return
        try:
            earlier, self._revoked = self._revoked, not self._may_route()
            # An upgrade may have granted the right again while the Services were read.
            if self._revoked and not self._take_back() and earlier and not self._may_route():
                self._remove_itself()
            elif not self._revoked:
                self._cover_outage()
            self._problem = ""
        except ApiError as error:
            if self._problem != str(error):
                _log.warning("cannot guard the routing, and will try again: %s", error)
            self._problem = str(error)

    def _cover_outage(self) -> None:
        path = f"/apis/apps/v1/namespaces/{self._namespace}/deployments/kindred"
        try:
            found = msgspec.json.decode(self._client.request("GET", path), type=_Deployment)
        except ApiError as error:
            if error.status != 404:
                raise
            found = _Deployment(_Status())
        if not found.status.ready_replicas:
            if self._clock() < self._due:
                return
            self._take_back()
        self._due = self._clock() + DOWN_SECONDS

    def _may_route(self) -> bool:
        try:
            rules = self._role("kindred").rules or ()
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return any("services" in rule.resources and "patch" in rule.verbs for rule in rules)

    def _take_back(self) -> bool:
        """Whether there was any."""
        ours = [service for service in routed_services(self._client) if service.managed]
        failures = apply(self._client, dict.fromkeys(ours, ""))
        for service in ours:
            if service not in failures:
                _log.info("took the routing back", extra={"service": service.key})
        if failures:
            raise next(iter(failures.values()))
        return bool(ours)

    def _remove_itself(self) -> None:
        """It needs its account and its role to the last request, so the role takes the rest."""
        uid, within = self._role(NAME).metadata.uid, f"namespaces/{self._namespace}"
        owner = {"apiVersion": _RBAC, "kind": "ClusterRole", "name": NAME, "uid": uid}
        patch = {"metadata": {"ownerReferences": [owner]}}
        for kind in (f"/api/v1/{within}/serviceaccounts", f"/apis/{_RBAC}/clusterrolebindings"):
            self._client.request(
                "PATCH", f"{kind}/{NAME}", patch, content_type="application/merge-patch+json"
            )
        for kind in (f"/apis/apps/v1/{within}/deployments", f"/apis/{_RBAC}/clusterroles"):
            self._client.request("DELETE", f"{kind}/{NAME}")
        self._removed = True
        _log.info("no Service has a routing of Kindred's, so the guard has removed itself")

    def _role(self, name: str) -> _Role:
        reply = self._client.request("GET", f"/apis/{_RBAC}/clusterroles/{name}")
        return msgspec.json.decode(reply, type=_Role)
