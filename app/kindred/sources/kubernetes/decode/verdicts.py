"""What Kubernetes says of an object that is held up. Only such objects pay for reading it."""

from msgspec import Raw, field, json

from kindred.sources.kubernetes.decode.wire import Wire

_LONGEST = 1000
# Every pod passes through these.
_STARTING = ("", "ContainerCreating", "PodInitializing")


class _Said(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _State(Wire):
    waiting: _Said = field(default_factory=_Said)


class _Container(Wire):
    state: _State = field(default_factory=_State)


class _Status(Wire):
    conditions: tuple[_Said, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Object(Wire):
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
