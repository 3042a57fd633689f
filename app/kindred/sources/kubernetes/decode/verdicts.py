"""What Kubernetes says of an object that is held up. Only such objects pay for reading it."""

from msgspec import Raw, Struct, field, json

_LONGEST = 1000
# Every pod passes through these.
_STARTING = ("", "ContainerCreating", "PodInitializing")


# None of these is a `Wire`, whose fields experiments keep: a message may quote a secret.
class _Said(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _State(Struct):
    waiting: _Said = field(default_factory=_Said)


class _Container(Struct):
    state: _State = field(default_factory=_State)


class _Status(Struct, rename="camel"):
    conditions: tuple[_Said, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Object(Struct):
    status: _Status = field(default_factory=_Status)


_decode = json.Decoder(_Object).decode


def condition_message(raw: bytes | Raw, type: str, status: str) -> str:
    for each in _decode(raw).status.conditions:
        if (each.type, each.status) == (type, status):
            return (each.message or each.reason)[:_LONGEST]
    return ""


def waiting_message(raw: bytes | Raw) -> str:
    """Why the kubelet does not run one of a pod's containers."""
    status = _decode(raw).status
    for each in status.init_container_statuses + status.container_statuses:
        if (said := each.state.waiting).reason not in _STARTING:
            return f"{said.reason}: {said.message}".removesuffix(": ")[:_LONGEST]
    return ""
