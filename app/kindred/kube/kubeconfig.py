"""Kubeconfig files, used as kubectl uses them.

The `kubernetes` package reads the entries. What it does otherwise than kubectl is done here:
merging, impersonating, running a credential plugin, and saving a refreshed token.
"""

import json
import logging
import math
import os
import re
import ssl
import subprocess
from base64 import b64encode
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import certifi
import yaml

from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, read_text
from kindred.model.errors import InputError

log = logging.getLogger(__name__)

MAX_MIB = 64
# The library puts a node's name in its errors, and by default names it by its secret content.
_NODE = "the kubeconfig"
_REFRESHED = ("id-token", "refresh-token", "access-token", "expiry")


class _Dumper(yaml.SafeDumper):
    """Also quotes the words that only Go would read as booleans or numbers."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[yYnN]$|[-+.0-9]"), None)


def load(paths: str, context: str | None, configuration: Any) -> tuple[list[str], float]:
    """Fills in the library's `configuration`. Raises InputError, among others.

    Returns the headers that impersonate, and the Unix time at which to load again.
    """
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import KubeConfigLoader

    merged, user, expiry = _merge(paths), {}, math.inf
    entry: Any
    try:
        loader = KubeConfigLoader(
            merged, context, config_base_path=None, config_persister=lambda: _save(entry)
        )
        names = loader.current_context["context"]
        if entry := merged["users"].get_with_name(names.get("user"), safe=True):
            cluster = merged["clusters"].get_with_name(names["cluster"])["cluster"].value
            user, expiry = entry["user"].value, _prepare(entry, cluster)
        loader.load_and_set(configuration)
    except ConfigException as error:
        cause = str(error).removeprefix("Invalid kube-config file. ")
        raise InputError(cause.partition(f" in {_NODE}")[0]) from None
    pairs = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    pairs += [("Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    headers = [f"Impersonate-{key}: {value}" for key, value in pairs if value not in (None, "")]
    return headers, expiry


def _merge(paths: str) -> Any:
    """The first file to set a key, or to name an entry, wins. Missing and empty ones set none."""
    from kubernetes.config.kube_config import ConfigNode

    files = [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]
    configs = {path: _read(path) for path in files if path.exists()}
    if not any(configs.values()):
        raise InputError("the file is empty" if configs else "no such file")
    merged: dict[str, Any] = {}
    for section in ("clusters", "contexts", "users"):
        entries: dict[str, Any] = {}
        for path, config in configs.items():
            for entry in config.get(section) or ():
                entries.setdefault(entry["name"], ConfigNode(_NODE, entry, path))
        merged[section] = list(entries.values())
    contexts = (config.get("current-context") for config in configs.values())
    merged["current-context"] = next(filter(None, contexts), None)
    return ConfigNode(_NODE, merged)


def _read(path: Path) -> Any:
    return yaml_stream.single(read_text(path, max_mib=MAX_MIB), name=name_of(path)).value or {}


def _prepare(entry: Any, cluster: dict[str, Any]) -> float:
    """Puts what a file or a plugin gives into the user's entry. Returns when that expires."""
    user, folder = entry.value["user"], entry.path.parent
    if (file := user.pop("tokenFile", None)) and not user.get("token"):
        user["token"] = read_text(folder / file, max_mib=1)
    if config := (user.get("auth-provider") or {}).get("config"):
        config.setdefault("client-secret", "")
        # With no authority named, the library would send the refresh token wherever anyone says.
        trusted = ssl.get_default_verify_paths().cafile or certifi.where()
        authority = folder / (config.get("idp-certificate-authority") or trusted)
        config["idp-certificate-authority"] = str(authority)
    if not (plugin := user.pop("exec", None)) or user.get("token"):
        return math.inf
    try:
        status = _run_plugin(plugin, cluster, folder)
        if status.get("clientCertificateData"):
            user["client-certificate-data"] = b64encode(status["clientCertificateData"].encode())
            user["client-key-data"] = b64encode(status["clientKeyData"].encode())
        if status.get("token") or not status.get("clientCertificateData"):
            user["token"] = status["token"]
        expiry = status.get("expirationTimestamp")
        return datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    except OSError as error:
        cause = f"cannot be run: {plugin['command']}: {error.strerror}"
    except subprocess.CalledProcessError as error:
        cause = f"failed with status {error.returncode}"
    except (AttributeError, LookupError, TypeError, ValueError):
        cause = "gave no credentials"
    raise InputError(f"the credential plugin of user {entry['name']} {cause}")


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], folder: Path) -> Any:
    """It shares our standard error, on which it may ask the user to sign in."""
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {one["name"]: one["extension"] for one in cluster.get("extensions") or ()}
        spec["cluster"] = cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {one["name"]: str(one["value"]) for one in plugin.get("env") or ()}
    output = subprocess.check_output(
        [plugin["command"], *map(str, plugin.get("args") or ())],
        stdin=None if interactive else subprocess.DEVNULL,
        env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        cwd=folder,
    )
    return json.loads(output)["status"]


def _save(entry: Any) -> None:
    """A refresh token may work only once, so kubectl needs the one that replaced it."""
    fresh, config = entry.value["user"]["auth-provider"]["config"], _read(entry.path)
    saved = next(one for one in config["users"] if one["name"] == entry["name"])
    tokens = saved["user"]["auth-provider"].setdefault("config", {})
    tokens.update({key: fresh[key] for key in _REFRESHED if key in fresh})
    try:
        # In place, as by kubectl, so that links, mounts, the owner and the mode stay.
        with entry.path.open("r+b") as file:
            file.truncate(file.write(yaml.dump(config, None, _Dumper, sort_keys=False).encode()))
    except OSError as error:
        log.warning("Cannot save the new token in %s: %s", name_of(entry.path), error.strerror)
