"""A password that the replicas make up in the cluster, so that no manifest holds it."""

import secrets

import msgspec
from msgspec import Struct

from kindred.kube.client import ApiError, Client
from kindred.model.errors import KindredError

# Not `password`, which Helm owns in a release from an earlier chart, and would fight over.
KEY = "generated-password"


class _Metadata(Struct, rename="camel"):
    resource_version: str


class _Secret(Struct):
    metadata: _Metadata
    data: dict[str, bytes] = {}


def shared_password(client: Client, secret: str, *, create: bool) -> str | None:
    """From the Secret `NAMESPACE/NAME`. The first to `create` it wins. Raises KindredError."""
    namespace, _, name = secret.partition("/")
    path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
    while True:
        try:
            found = msgspec.json.decode(client.request("GET", path), type=_Secret)
            if (password := found.data.get(KEY)) or not create:
                return password.decode() if password else None
            patch = {"metadata": found.metadata, "data": {KEY: secrets.token_hex(24).encode()}}
            client.request("PATCH", path, patch, content_type="application/merge-patch+json")
        except (ApiError, msgspec.MsgspecError, UnicodeError) as error:
            if not (isinstance(error, ApiError) and error.status == 409):
                raise KindredError(f"cannot use the Secret {secret}: {error}") from None
