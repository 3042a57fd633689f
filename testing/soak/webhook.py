"""Registers Kindred's webhook as the chart does, at a port on loopback."""

from kindred.kube import webhooks
from kindred.sandbox.client import Client


def install(api: Client, port: int) -> None:
    """The API server dials an ExternalName itself, and still expects the Service's name."""
    service = {"name": "kindred", "namespace": "kube-system"}
    spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
    api.create({"kind": "Service", "metadata": service, "spec": spec})
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    unnamed = 'object.spec.?schedulerName.orValue("default-scheduler") == "default-scheduler"'
    webhook = {
        "name": "schedule.kindred.kube-system.svc",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "clientConfig": {"service": {**service, "port": port, "path": "/mutate"}},
        "rules": [{**rule, "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kindred/schedule": "enabled"}},
        "matchConditions": [{"name": "names-no-other-scheduler", "expression": unnamed}],
    }
    kind = "MutatingWebhookConfiguration"
    api.create({"kind": kind, "metadata": {"name": webhooks.NAME}, "webhooks": [webhook]})
