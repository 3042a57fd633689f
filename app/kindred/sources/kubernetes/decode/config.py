"""The addresses that a pod's env, args, commands and ConfigMaps mention. Secrets are never read."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import TypeAlias

from msgspec import Raw, Struct, field, json

from kindred.sources.kubernetes.decode.addresses import MAX_TEXT, Address, find, role
from kindred.sources.kubernetes.decode.wire import Wire


class Mention(Struct, frozen=True):
    address: Address
    evidence: str


class Import(Struct, frozen=True):
    """A use of a ConfigMap."""

    config_map: str
    # Empty for all of its keys.
    key: str = ""
    # The variable that takes the value, if not one named as the key is.
    variable: str = ""
    # Set when the value is used where only a host can stand.
    is_host: bool = False
    # For all keys: the prefix of their variables, and the keys that `env` overrides.
    prefix: str = ""
    overridden: frozenset[str] = frozenset()


class ConfigRefs(Struct, frozen=True, cache_hash=True):
    mentions: tuple[Mention, ...] = ()
    imports: tuple[Import, ...] = ()


class Entry(Struct, frozen=True):
    """What is kept of a ConfigMap's value."""

    anyhow: tuple[Address, ...]
    as_host: tuple[Address, ...]


ConfigMap: TypeAlias = Mapping[str, Entry]
NO_REFS = ConfigRefs()


class _Reference(Wire):
    name: str = ""
    key: str = ""
    field_path: str = ""


class _ValueFrom(Wire):
    config_map_key_ref: _Reference | None = None
    field_ref: _Reference | None = None


class _Variable(Wire):
    name: str = ""
    value: str = ""
    value_from: _ValueFrom | None = None


class _EnvFrom(Wire):
    prefix: str = ""
    config_map_ref: _Reference | None = None


class _Container(Wire):
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_EnvFrom, ...] = ()
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Files(Wire):
    name: str = ""
    items: tuple[_Reference, ...] = ()


class _Volume(Wire):
    config_map: _Files | None = None
    projected: "_Projected | None" = None


class _Projected(Wire):
    sources: tuple[_Volume, ...] = ()


class _Spec(Wire):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _Pod(Wire):
    spec: _Spec = field(default_factory=_Spec)


_DECODER = json.Decoder(_Pod)
# Kubernetes expands `$(NAME)`, and the shell of a command `${NAME}` and `$NAME`.
_VARIABLE = re.compile(r"\$(?:\(([\w.-]++)\)|\{(\w++)\}|([A-Za-z_]\w*+))")
# Mounted in every pod, and never an address.
_ROOT_CA = "kube-root-ca.crt"
# Each is compared with every variable of its container.
MAX_ENV_FROM = 100


def parse_config_refs(pod_json: bytes | Raw, namespace: str) -> ConfigRefs:
    """For a pod or a pod template."""
    spec = _DECODER.decode(pod_json).spec
    found: list[Mention | Import] = []
    containers = spec.containers + spec.init_containers
    for container in containers:
        found += _of_container(container, namespace, room=MAX_TEXT // len(containers))
    for volume in spec.volumes:
        for source in volume.projected.sources if volume.projected else (volume,):
            if (files := source.config_map) and files.name != _ROOT_CA:
                found += [Import(files.name, item.key) for item in files.items or [_Reference()]]
    if not found:
        return NO_REFS
    unique = dict.fromkeys(found)
    return ConfigRefs(
        tuple(each for each in unique if isinstance(each, Mention)),
        tuple(each for each in unique if isinstance(each, Import)),
    )


def config_map(data: Mapping[str, str]) -> ConfigMap:
    entries = {}
    for key, text in data.items():
        anyhow = find(text)
        as_host = anyhow if "\n" in text.strip() else find(text, is_host=True)
        if as_host:
            entries[key] = Entry(anyhow, as_host)
    return entries


def imported(use: Import, entries: ConfigMap) -> Iterator[Mention]:
    for key in [use.key] if use.key else entries:
        entry = entries.get(key)
        meaning = role(use.variable or use.prefix + key)
        if entry is None or key in use.overridden or meaning == "ignored":
            continue
        for address in entry.as_host if use.is_host or meaning == "host" else entry.anyhow:
            yield Mention(address, f"ConfigMap {use.config_map}, key {key}")


def _of_container(container: _Container, namespace: str, room: int) -> Iterator[Mention | Import]:
    """`room` is how much text its variables may add by naming each other."""
    values: dict[str, str] = {}
    references: dict[str, _Reference] = {}
    used_as_host: set[str] = set()

    def expand(text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            nonlocal room
            name = match[1] or match[2] or match[3]
            if name in values:
                # Variables that repeat each other would otherwise grow without bound.
                value = values[name][:room]
                room -= len(value)
                return value
            before = text[max(0, match.start() - 3) : match.start()]
            if before.endswith(("://", "@")) and text[match.end() : match.end() + 1] in ":/":
                used_as_host.add(name)
            return "0" if before.endswith(":") else "_"

        return _VARIABLE.sub(value_of, text[:MAX_TEXT])

    for variable in container.env:
        source = variable.value_from or _ValueFrom()
        references.pop(variable.name, None)
        if source.config_map_key_ref:
            references[variable.name] = source.config_map_key_ref
        if source.field_ref and source.field_ref.field_path == "metadata.namespace":
            values[variable.name] = namespace
        elif variable.value_from is None:
            values[variable.name] = expand(variable.value)
    for name, value in values.items():
        if (meaning := role(name)) != "ignored":
            for address in find(value, is_host=meaning == "host"):
                yield Mention(address, f"env {name}")
    for evidence, words in (("command", container.command), ("args", container.args)):
        for address in find(expand(" ".join(words))):
            yield Mention(address, evidence)
    for name, reference in references.items():
        yield Import(reference.name, reference.key, name, name in used_as_host)
    names = {variable.name for variable in container.env}
    overridden = cache(partial(_keys, names))
    for each in container.env_from[:MAX_ENV_FROM]:
        if each.config_map_ref:
            source_name, prefix = each.config_map_ref.name, each.prefix
            yield Import(source_name, prefix=prefix, overridden=overridden(prefix))
            for key in sorted(_keys(used_as_host - names, prefix)):
                yield Import(source_name, key, is_host=True)


def _keys(variables: set[str], prefix: str) -> frozenset[str]:
    return frozenset(name.removeprefix(prefix) for name in variables if name.startswith(prefix))
