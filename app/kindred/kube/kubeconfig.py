"""Kubeconfig files: merged and checked by the rules of kubectl (client-go's `clientcmd`)."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, quoted, read_text
from kindred.model.errors import InputError

MAX_MIB = 64
_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(Struct):
    name: str = ""
    value: str = ""


class Exec(Struct, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    name: str = ""
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    context: _Context = msgspec.field(default_factory=_Context)
    user: User = msgspec.field(default_factory=User)


class _File(Struct):
    api_version: str = msgspec.field(default="", name="apiVersion")
    kind: str = ""
    current_context: str = msgspec.field(default="", name="current-context")
    clusters: list[_Entry] = []
    contexts: list[_Entry] = []
    users: list[_Entry] = []


class Config(NamedTuple):
    """One context, with every path in it absolute."""

    cluster: Cluster
    user: User
    namespace: str
    context: str = ""
    user_name: str = ""
    # The file that defines the user.
    user_file: Path = Path()


def load(paths: Sequence[Path], context: str | None) -> Config | None:
    """None if the files say nothing. Raises InputError, which never quotes a secret.

    The first file to set `current-context`, or to name an entry, wins.
    """
    files = {path.absolute(): _decode(path) for path in paths if path.exists()}
    if not files:
        raise InputError("no such file")
    if all(file == _File() for file in files.values()):
        return None

    def find(section: str, name: str) -> tuple[_Entry, Path]:
        for path, file in files.items():
            for entry in getattr(file, section):
                if entry.name == name:
                    return entry, path
        raise InputError(f"no {_SECTIONS[section]} is named {quoted(name)}")

    context = context or next(filter(None, (file.current_context for file in files.values())), "")
    if not context:
        raise InputError("current-context is not set")
    names = find("contexts", context)[0].context
    entry, path = find("clusters", names.cluster)
    cluster = entry.cluster
    cluster.certificate_authority = _beside(path, cluster.certificate_authority)
    entry, path = find("users", names.user) if names.user else (_Entry(), path)
    user = entry.user
    user.client_certificate = _beside(path, user.client_certificate)
    user.client_key = _beside(path, user.client_key)
    user.token_file = _beside(path, user.token_file)
    if user.exec and os.sep in user.exec.command:
        user.exec.command = _beside(path, user.exec.command)
    _check(cluster, user)
    return Config(cluster, user, names.namespace or "default", context, names.user, path)


def read(path: Path) -> Any:
    return yaml_stream.single(read_text(path, max_mib=MAX_MIB), name=name_of(path)).value


def _decode(path: Path) -> _File:
    try:
        file = msgspec.convert(_without_nulls(read(path) or {}), _File)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`")
        raise InputError(f"{name_of(path)}: not a valid kubeconfig: {cause}") from None
    if file.api_version not in ("", "v1") or file.kind not in ("", "Config"):
        raise InputError(f"{name_of(path)}: not a valid kubeconfig: expected a Config of v1")
    for section in _SECTIONS:
        names = [entry.name for entry in getattr(file, section)]
        if len(set(names)) < len(names):
            raise InputError(f"{name_of(path)}: two {section} have the same name")
    return file


def _without_nulls(value: Any) -> Any:
    """Go reads null as unset, and base64 with line breaks in it."""
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if not isinstance(value, dict):
        return value
    return {
        key: one.replace("\n", "")
        if key.endswith("-data") and isinstance(one, str)
        else _without_nulls(one)
        for key, one in value.items()
        if one is not None
    }


def _beside(config: Path, path: str) -> str:
    return path and os.path.normpath(config.parent / path)


def _check(cluster: Cluster, user: User) -> None:
    authority = cluster.certificate_authority, cluster.certificate_authority_data
    certificate = user.client_certificate, user.client_certificate_data
    key = user.client_key, user.client_key_data
    clashes = {
        "certificate-authority and certificate-authority-data": all(authority),
        "a certificate authority and insecure-skip-tls-verify": (
            any(authority) and cluster.insecure_skip_tls_verify
        ),
        "client-certificate and client-certificate-data": all(certificate),
        "client-key and client-key-data": any(certificate) and all(key),
        "a token and a username or password": (
            (user.token or user.token_file) and (user.username or user.password)
        ),
        "exec and auth-provider": user.exec and user.auth_provider,
    }
    for fields, clash in clashes.items():
        if clash:
            raise InputError(f"{fields} are both set; keep one")
    if any(certificate) and not any(key):
        raise InputError("a client certificate needs client-key or client-key-data")
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise InputError("as-uid, as-groups and as-user-extra need `as`")
    if cluster.proxy_url and "://" not in cluster.proxy_url:
        raise InputError("proxy-url must be a URL such as http://host:3128")
