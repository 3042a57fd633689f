"""Kindred's MutatingWebhookConfiguration."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from kindred.kube.client import Client
from kindred.model.errors import KindredError

NAME = "kindred"
GROUP, RESOURCE = "admissionregistration.k8s.io", "mutatingwebhookconfigurations"
_PATH = f"/apis/{GROUP}/v1/{RESOURCE}/{NAME}"


class Registration(NamedTuple):
    name: str
    # The name that the API server expects in the certificate.
    host: str
    ca_bundle: bytes
    resource_version: str


class _Service(Struct):
    namespace: str
    name: str


class _ClientConfig(Struct, rename="camel"):
    service: _Service
    ca_bundle: bytes = b""


class _Webhook(Struct, rename="camel"):
    name: str
    client_config: _ClientConfig


class _Metadata(Struct, rename="camel"):
    resource_version: str


class _Configuration(Struct):
    metadata: _Metadata
    webhooks: tuple[_Webhook]


def read(client: Client) -> Registration:
    """Raises KindredError."""
    try:
        found = msgspec.json.decode(client.request("GET", _PATH), type=_Configuration)
    except msgspec.MsgspecError as error:
        raise KindredError(
            f"{RESOURCE}/{NAME}: expected one webhook, at a Service: {error}"
        ) from None
    (webhook,) = found.webhooks
    config = webhook.client_config
    host = f"{config.service.name}.{config.service.namespace}.svc"
    return Registration(webhook.name, host, config.ca_bundle, found.metadata.resource_version)


def set_ca_bundle(client: Client, seen: Registration, bundle: bytes) -> None:
    """Raises ApiError, with status 409 if the configuration has changed since it was seen."""
    patch = {
        "metadata": {"resourceVersion": seen.resource_version},
        "webhooks": [{"name": seen.name, "clientConfig": {"caBundle": bundle}}],
    }
    client.request("PATCH", _PATH, patch, content_type="application/strategic-merge-patch+json")
