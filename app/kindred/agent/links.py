"""The node's network interfaces: their addresses, their bytes, and the pod behind each."""

import socket
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kindred.agent.conntrack import as_text, walk
from kindred.agent.protocol import Flow

_COUNTERS = Path("/proc/net/dev")
_ETHERNET_HEADER = 14
# From linux/netlink.h, linux/rtnetlink.h and linux/neighbour.h.
_ERROR, _DONE, _REQUEST_DUMP = 2, 3, 0x301
_GET_ADDRESS, _GET_NEIGHBOUR = 22, 30
_BODY_BYTES = {_GET_ADDRESS: 8, _GET_NEIGHBOUR: 12}
_NO_ARP = 0x40


def own_addresses() -> list[str]:
    """Of this namespace's interfaces, without those of Services that IPVS binds to one."""
    skipped = {index for index, name in socket.if_nameindex() if name == "kube-ipvs0"}
    found = (
        # The first is the local end of a link that has a peer.
        as_text(values.get(2) or values[1])
        for index, _, values in _dump(_GET_ADDRESS)
        if index not in skipped
    )
    return [each for each in dict.fromkeys(found) if not each.startswith("fe80:")]


def link_bytes() -> dict[str, int]:
    """Received and sent, as IP packets, by interface."""
    rows = (line.replace(":", " ").split() for line in _COUNTERS.read_text().splitlines()[2:])
    return {
        row[0]: int(row[1]) + int(row[9]) - _ETHERNET_HEADER * (int(row[2]) + int(row[10]))
        for row in rows
        if row[0] != "lo"
    }


def uncounted_bytes(flows: Sequence[Flow], moved: Mapping[str, int]) -> dict[str, int]:
    """For each end of a connection with no counters: what its interface carried beyond the flows.

    Only an end with an interface to itself has a figure. A pod's second address gets 0.
    """
    if not (ends := {address for flow in flows if not flow[3] for address in flow[:2]}):
        return {}
    counted: defaultdict[str, int] = defaultdict(int)
    for source, endpoint, _, size in flows:
        counted[source] += size
        counted[endpoint] += size
    found: dict[str, int] = {}
    for name, addresses in _sole_neighbours().items():
        if name in moved and (wanted := sorted(addresses & ends)):
            found |= dict.fromkeys(wanted, 0)
            found[wanted[0]] = max(moved[name] - sum(counted[each] for each in addresses), 0)
    return found


def _sole_neighbours() -> dict[str, set[str]]:
    """By interface or port of a bridge, the addresses of the one neighbour behind it."""
    ports = {values.get(2): index for index, _, values in _dump(_GET_NEIGHBOUR, socket.AF_BRIDGE)}
    behind: defaultdict[int, dict[bytes, set[str]]] = defaultdict(dict)
    for index, body, values in _dump(_GET_NEIGHBOUR):
        address, mac = values.get(1, b""), values.get(2)
        if mac and len(address) in (4, 16) and not struct.unpack("=8xH2x", body)[0] & _NO_ARP:
            behind[ports.get(mac, index)].setdefault(mac, set()).add(as_text(address))
    return {
        name: next(iter(behind[index].values()))
        for index, name in socket.if_nameindex()
        if len(behind[index]) == 1
    }


def _dump(request: int, family: int = 0) -> Iterator[tuple[int, bytes, dict[int, bytes]]]:
    """Each entry's interface, its fixed part, and its attributes by type."""
    start = 16 + _BODY_BYTES[request]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        header = struct.pack("=IHHIIB", start, request, _REQUEST_DUMP, 1, 0, family)
        link.send(header.ljust(start, b"\0"))
        data = b""
        while True:
            data = data or link.recv(1 << 16)
            length, kind, index = struct.unpack_from("=IH14xI", data.ljust(24))
            if kind in (_ERROR, _DONE):
                return
            found = walk(data, start, length, (0,))
            yield index, data[16:start], {p[1]: data[at + 4 : at + 4 + n] for p, at, n in found}
            data = data[length:]
