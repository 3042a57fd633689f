"""Decodes an Ingress into the Services that it sends calls to."""

from msgspec import Raw, field, json

from kindred.sources.kubernetes.decode import wire


class _Name(wire.Wire):
    name: str = ""


class _Backend(wire.Wire):
    service: _Name = field(default_factory=_Name)


class _Path(wire.Wire):
    backend: _Backend = field(default_factory=_Backend)


class _Http(wire.Wire):
    paths: tuple[_Path, ...] = ()


class _Rule(wire.Wire):
    http: _Http = field(default_factory=_Http)


class _Spec(wire.Wire):
    default_backend: _Backend = field(default_factory=_Backend)
    rules: tuple[_Rule, ...] = ()


class _Ingress(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_ingress(raw: bytes | Raw) -> tuple[str, frozenset[str]]:
    ingress = json.decode(raw, type=_Ingress)
    meta, spec = ingress.metadata, ingress.spec
    paths = (path for rule in spec.rules for path in rule.http.paths)
    names = {each.service.name for each in (spec.default_backend, *(p.backend for p in paths))}
    return meta.key, frozenset(f"{meta.namespace}/{name}" for name in names if name)
