"""Which server is the master: the one in the URL, the one Sentinel names, or a cluster's."""

import math
from contextlib import suppress
from time import monotonic
from typing import Any

from kindred_cache._errors import AccessError, CacheError, UnavailableError
from kindred_cache._names import SLOTS, slot
from kindred_cache._server import FAILURES, Address, Server, UnsentError, pack
from kindred_cache._steps import Exchange, Steps

_CHECK_SECONDS = 1.0
_CHECK_AGAIN_SECONDS = 5.0
_SILENT_MILLISECONDS = 1000


class Topology:
    """One server. `refresh` must run before `master` whenever `due` has come."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._master = server.addresses[0]
        self.due = math.inf

    def master(self, name: bytes) -> Address:
        return self._master

    def listener(self, present: Address | None) -> Address:
        """Where a watch that is connected to `present` should be."""
        return self._master

    def refresh(self) -> Steps[None]:
        yield from ()

    def doubt(self, address: Address) -> None:
        """That server failed, or sent the client elsewhere."""

    def still_master(self, address: Address) -> Steps[bool]:
        """Asked after its replicas changed, since one that left may have been promoted."""
        yield from ()
        return True

    def _ask(self, address: Address, *commands: tuple[bytes, ...]) -> Steps[list[Any]]:
        try:
            packet = b"".join(pack(*command) for command in commands)
            replies: list[Any] = yield Exchange(address, packet, len(commands))
        except (UnsentError, *FAILURES) as error:
            raise self._server.explain(error) from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise self._server.explain(reply)
        return replies


class Sentinels(Topology):
    """After a planned failover, the old master takes writes for some 10 s more."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._sentinels = list(server.addresses)
        self._replicas: list[Address] = []
        self._promoted: Address | None = None
        self._known = False
        self.due = 0

    def refresh(self) -> Steps[None]:
        if monotonic() < self.due + _CHECK_SECONDS:
            self.due = monotonic() + _CHECK_SECONDS  # busy callers need not all ask
        try:
            yield from self._discover()
        except UnavailableError:
            if not self._known:
                raise
            self.due = monotonic() + _CHECK_AGAIN_SECONDS

    def doubt(self, address: Address) -> None:
        self.due = 0

    def still_master(self, address: Address) -> Steps[bool]:
        yield from self._discover()
        if self._master != address or self._promoted not in (None, address):
            return False
        # Only the Sentinel that leads a failover knows of it at once, so the replicas are asked.
        others = [replica for replica in self._replicas if replica != address]
        own = (yield from self._replication(address)).get("master_replid") if others else None
        for replica in others if own else ():
            its = yield from self._replication(replica)
            if its.get("role") == "master" and its.get("master_replid2") == own:
                return False
        return True

    def _replication(self, address: Address) -> Steps[dict[str, str]]:
        for _ in range(2):  # Sentinel closes a replica's connections as it promotes it
            with suppress(CacheError):
                (text,) = yield from self._ask(address, (b"INFO", b"replication"))
                return dict(line.partition(":")[::2] for line in text.decode().splitlines())
        return {}

    def _discover(self) -> Steps[None]:
        name, refused = self._server.master.encode(), False
        for sentinel in self._sentinels:
            try:
                master, replicas = yield from self._ask(
                    sentinel,
                    (b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name),
                    (b"SENTINEL", b"REPLICAS", name),
                )
            except CacheError as error:
                refused |= isinstance(error, AccessError)
                continue
            self._sentinels = [sentinel, *(each for each in self._sentinels if each != sentinel)]
            self._master = Address(master[0].decode(), int(master[1]))
            self._replicas, self._promoted = [], None
            for fields in replicas:
                found = dict(zip(fields[::2], fields[1::2], strict=True))
                replica = Address(found[b"ip"].decode(), int(found[b"port"]))
                if b"promoted" in found[b"flags"]:
                    self._promoted = replica
                silent = int(found[b"last-ping-sent"]) > _SILENT_MILLISECONDS
                if not silent and b"s_down" not in found[b"flags"]:
                    self._replicas.append(replica)
            self._known, self.due = True, monotonic() + _CHECK_SECONDS
            return
        label = self._server.label
        if refused:
            raise AccessError(f"Redis {label}: Sentinel refused the credentials")
        raise UnavailableError(f"Redis {label} is unavailable: no Sentinel names a master")


class Cluster(Topology):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._nodes = list(server.addresses)
        self._slots: list[Address] = []
        self.due = 0

    def master(self, name: bytes) -> Address:
        return self._slots[slot(name)]

    def listener(self, present: Address | None) -> Address:
        # Every node hears every notice.
        return present or self._nodes[0]

    def doubt(self, address: Address) -> None:
        self._nodes = sorted(self._nodes, key=lambda node: node == address)
        self.due = 0

    def refresh(self) -> Steps[None]:
        errors = []
        for node in self._nodes:
            try:
                (ranges,) = yield from self._ask(node, (b"CLUSTER", b"SLOTS"))
            except UnavailableError as error:
                errors.append(error)
                continue
            slots, nodes = [node] * SLOTS, [node]
            for first, last, *members in ranges:
                # A node that does not know its own address gives none.
                found = [Address((m[0] or b"").decode() or node.host, m[1]) for m in members]
                slots[first : last + 1] = [found[0]] * (last + 1 - first)
                nodes += found
            self._nodes = list(dict.fromkeys([*nodes, *self._server.addresses]))
            self._slots, self.due = slots, math.inf
            return
        raise errors[0]


def topology_of(server: Server) -> Topology:
    kind = Cluster if server.cluster else Sentinels if server.master else Topology
    return kind(server)
