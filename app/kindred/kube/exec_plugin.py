"""A kubeconfig's credential plugin (`exec`), run as kubectl runs it."""

import os
import shutil
import subprocess
from datetime import datetime

import msgspec
from msgspec import Struct

from kindred.formats.text_file import printable
from kindred.kube.kubeconfig import Cluster, Exec
from kindred.model.errors import InputError

_GROUP = "client.authentication.k8s.io"
# With the interactiveMode that each implies.
_VERSIONS = {f"{_GROUP}/v1": "", f"{_GROUP}/v1beta1": "IfAvailable"}


class Status(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(Struct, rename="camel"):
    api_version: str
    status: Status
    kind: str = "ExecCredential"


def check(plugin: Exec) -> None:
    """Raises InputError. kubectl checks even a plugin that it will not run."""
    if plugin.api_version not in _VERSIONS:
        raise InputError(f"exec needs the apiVersion {' or '.join(_VERSIONS)}")
    if not plugin.command or not all(one.name for one in plugin.env):
        raise InputError("exec needs a command, and a name for each variable")
    if _mode(plugin) not in ("Never", "IfAvailable", "Always"):
        raise InputError("exec needs the interactiveMode Never, IfAvailable or Always")


def run(plugin: Exec, cluster: Cluster, authority: bytes, *, user: str) -> Status:
    """It shares our standard error, on which it may ask the user to sign in. Raises InputError."""
    who = f"the credential plugin of user {printable(user)}"
    interactive = _mode(plugin) != "Never" and os.isatty(0)
    if _mode(plugin) == "Always" and not interactive:
        raise InputError(f"{who} needs a terminal on standard input")
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        config = {one.name: one.extension for one in cluster.extensions}.get(f"{_GROUP}/exec")
        told = msgspec.structs.replace(
            cluster, certificate_authority="", certificate_authority_data=authority, extensions=[]
        )
        spec["cluster"] = msgspec.to_builtins(told) | {"config": config}
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {one.name: one.value for one in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        output = subprocess.check_output(
            [_find(plugin.command), *plugin.args],
            stdin=None if interactive else subprocess.DEVNULL,
            env={**os.environ, **variables},
        )
        reply = msgspec.json.decode(output, type=_Credential)
    except OSError as error:
        hint = f". {printable(' '.join(plugin.install_hint.split()))}" * bool(plugin.install_hint)
        cause = f"{printable(plugin.command)}: {error.strerror}{hint}"
        raise InputError(f"{who} cannot be run: {cause}") from None
    except subprocess.CalledProcessError as error:
        raise InputError(f"{who} failed with status {error.returncode}") from None
    except (msgspec.DecodeError, ValueError):
        raise InputError(f"{who} gave no credentials") from None
    status = reply.status
    if (reply.api_version, reply.kind) != (plugin.api_version, "ExecCredential"):
        raise InputError(f"{who} did not answer with an ExecCredential of {plugin.api_version}")
    pair = status.client_certificate_data, status.client_key_data
    if any(pair) != all(pair) or not (status.token or all(pair)):
        raise InputError(f"{who} gave neither a token nor a certificate with its key")
    return status


def _mode(plugin: Exec) -> str:
    return plugin.interactive_mode or _VERSIONS[plugin.api_version]


def _find(command: str) -> str:
    """On our own PATH, whatever the plugin's variables set."""
    if not (found := shutil.which(command)):
        raise FileNotFoundError(0, "no such program")
    return found
