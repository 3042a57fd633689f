"""Stored values: `kindred:VERSION:CRC32:` and then JSON. A later release may add fields."""

import re
import zlib
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from kindred.model.plan import Plan
from kindred.planner.task import MAX_REPLICAS
from kindred.store.interface import Unusable, check_size

VERSION = 1

_T = TypeVar("_T")
_HEAD = re.compile(rb"kindred:([0-9]{1,9}):(?:([0-9a-f]{8}):)?")

# Up to the year 5000, which every calendar routine can still print.
UnixTime = Annotated[float, Meta(ge=0, le=1e11)]


class Versioned(Struct):
    """JSON that has a version of its own."""

    version: int


class StoredPlan(Struct, frozen=True):
    placement: dict[str, dict[str, Annotated[int, Meta(gt=0, le=MAX_REPLICAS)]]]
    unplaced: dict[str, Annotated[int, Meta(ge=0, lt=1 << 31)]]
    cost: float
    steps: Annotated[int, Meta(ge=0)]

    def plan(self) -> Plan:
        return Plan(self.placement, self.unplaced, self.cost, self.steps)


class StoredDecision(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    workload: str
    node: str
    planned: bool
    at: UnixTime
    attempt: int
    bound_to: str
    reason: str


class StoredSearch(Struct, frozen=True, gc=False):
    key: str
    # How long it took.
    seconds: Annotated[float, Meta(ge=0)]
    # A StoredPlan, decoded only when it is needed.
    plan: Raw


def plan_json(plan: Plan) -> bytes:
    placement = {key: dict(counts) for key, counts in plan.placement.items()}
    stored = StoredPlan(placement, dict(plan.unplaced), float(plan.cost), plan.steps)
    return msgspec.json.encode(stored)


def from_json(payload: bytes | Raw, kind: type[_T]) -> _T:
    """Raises Unusable."""
    try:
        return msgspec.json.decode(payload, type=kind)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Unusable("corrupt") from None


def seal(payload: bytes) -> bytes:
    """Raises Unusable if it is too large to store."""
    return check_size(b"kindred:%d:%08x:%b" % (VERSION, zlib.crc32(payload), payload))


def unseal(value: bytes) -> bytes:
    """Raises Unusable."""
    head = _HEAD.match(value)
    if head and int(head[1]) != VERSION:
        raise Unusable("version")
    if not head or not head[2] or zlib.crc32(payload := value[head.end() :]) != int(head[2], 16):
        raise Unusable("corrupt")
    return payload
