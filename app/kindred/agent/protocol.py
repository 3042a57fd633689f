"""What an agent and Kindred tell each other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# The name of the agents' ServiceAccount and ConfigMap, and the audience of their tokens. The API
# server accepts no token with that audience.
NAME = "kindred-agent"
PATH = "/v1/reports"
MAX_FLOWS, MAX_ADDRESSES = 20_000, 256
MAX_REPORT_BYTES = 4 << 20
MIN_INTERVAL, MAX_INTERVAL = 0.2, 300

Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Address = Annotated[str, Meta(max_length=45)]
# The caller, the endpoint that answered, the address that was called if it is another (a
# Service's), and the bytes in both directions. No bytes stand for a connection with no counters.
Flow = tuple[Address, Address, Address, Count]


class Receiver(Struct, frozen=True):
    """One Kindred, as it describes itself in the ConfigMap."""

    version: Literal[1]
    host: str
    port: Annotated[int, Meta(gt=0, lt=65536)]
    # As PEM. No other is trusted at this address.
    certificate: str
    # Whether `host` is a pod's address, so that the entry may be removed once that pod is gone.
    in_pod: bool = False


class Dropped(Struct):
    """Since the last report."""

    # Ends of connections that found the socket's buffer full.
    events: Count = 0
    # Connections that found the agent's table full. Their bytes are counted when they end.
    connections: Count = 0
    # Of the smallest flows, beyond MAX_FLOWS.
    bytes: Count = 0


class Health(Struct):
    connections: Count = 0
    accounting: bool = True
    events: bool = True
    # Of the node's busiest interface, and of all the flows. The second is the larger, unless
    # something bypasses connection tracking.
    link_bytes: Count = 0
    tracked_bytes: Count = 0


class Report(Struct):
    """It names no node. The token does."""

    version: Literal[1]
    # Chosen when the agent starts. With `sequence`, it shows a report that is repeated or missed.
    run: Annotated[str, Meta(max_length=64)]
    sequence: Count
    # The time that it covers, and the usual time between two.
    seconds: Annotated[float, Meta(ge=0.001, le=1e7)]
    interval: Annotated[float, Meta(ge=MIN_INTERVAL, le=MAX_INTERVAL)]
    # The node's own, of which its Node lists only some: not a bridge's or a tunnel's.
    addresses: Annotated[list[Address], Meta(max_length=MAX_ADDRESSES)]
    flows: Annotated[list[Flow], Meta(max_length=MAX_FLOWS)]
    health: Health
    dropped: Dropped
    # By end of a connection with no counters: the bytes of its own interface that are in no flow.
    uncounted: Annotated[dict[Address, Count], Meta(max_length=2 * MAX_FLOWS)] = {}
