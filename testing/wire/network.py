"""A network namespace for each node and pod. This process's own routes between the nodes.

Calls from here to a pod, and from a node to the API server, are not forwarded, so they are
neither counted nor delayed.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kindred.model.errors import KindredError
from kindred.sandbox.processes import ProcessGroup
from testing.wire.isolation import inside, is_untouched, run

ROUTER = "10.244.0.1"
# Every other port of that address leads to loopback.
AGENT_PORT = 8891


class Host(NamedTuple):
    # A process that holds the node's namespace.
    pid: int
    number: int

    def address(self, last: int = 1) -> str:
        """The node has the first, and its pods the others."""
        return f"10.244.{self.number}.{last}"

    @property
    def subnet(self) -> str:
        return f"{self.address(0)}/24"


Network = Mapping[str, Host]


class Bytes(NamedTuple):
    """What passes between zones also passes between nodes."""

    nodes: float
    zones: float


def build(group: ProcessGroup, zones: Mapping[str, str], delay: float) -> Network:
    """`zones` has each node's zone, and `delay` is in seconds each way."""
    if not is_untouched():
        raise KindredError("refusing to change a network that is in use: call isolate() first")
    _configure([], "link set lo up")
    _allow_forwarding([])
    network = {node: _add_node(group, number) for number, node in enumerate(zones, 1)}
    subnets = defaultdict(list)
    for node, zone in zones.items():
        subnets[zone].append(network[node].subnet)
    crossing = (
        f'oifname "node*" ip saddr {{ {listed} }} ip daddr != {{ {listed} }} counter name zones'
        for listed in map(", ".join, subnets.values())
    )
    rules = f"""table ip wire {{
        counter nodes {{}}
        counter zones {{}}
        chain count {{
            type filter hook forward priority 0
            oifname "node*" counter name nodes
            {"; ".join(crossing)}
        }}
        chain loopback {{
            type nat hook prerouting priority -100
            ip daddr {ROUTER} tcp dport != {AGENT_PORT} dnat to 127.0.0.1
        }}
    }}"""
    run("nft", "--file", "-", script=rules)
    if delay:
        _add_delay(group, network, delay)
    return network


def add_pod(host: Host, pid: int, last: int) -> None:
    """Joins that process's namespace to the node's. The link ends with the process."""
    _link(inside(host.pid), f"pod{last}", host.address(), pid, host.address(last))


def forwarded() -> Bytes:
    """By the kernel's counters: every IP packet once, headers included."""
    listed = json.loads(run("nft", "--json", "list", "counters"))["nftables"]
    return Bytes(**{c["name"]: c["bytes"] for item in listed if (c := item.get("counter"))})


def set_sysctls(where: list[str], **values: int) -> None:
    """Those below `net`, which belong to a namespace. `__` stands for a dot."""
    lines = (f"echo {n} > /proc/sys/net/{key.replace('__', '/')}" for key, n in values.items())
    run(*where, "sh", "-e", script="\n".join(lines))


def _add_node(group: ProcessGroup, number: int) -> Host:
    holder = group.start("node", ["unshare", "--net", "sh", "-c", "echo ready; exec sleep 86400"])
    holder.wait_until(lambda: "ready" in holder.log())
    host = Host(holder.pid, number)
    _allow_forwarding(inside(host.pid))
    _link([], f"node{number}", ROUTER, host.pid, host.address())
    _configure([], f"route add {host.subnet} via {host.address()}")
    # A call to a pod that is gone fails at once.
    _configure(inside(host.pid), f"route add unreachable {host.subnet}")
    return host


def _link(outer: list[str], name: str, gateway: str, pid: int, address: str) -> None:
    _configure(
        outer,
        f"link add name {name} type veth peer name eth0 netns {pid}",
        f"address add {gateway} peer {address} dev {name}",
        f"link set dev {name} up",
    )
    _configure(
        inside(pid),
        "link set lo up",
        f"address add {address} peer {gateway} dev eth0",
        "link set dev eth0 up",
        f"route add default via {gateway}",
    )


def _add_delay(group: ProcessGroup, network: Network, seconds: float) -> None:
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise KindredError("a delay between nodes needs access to /dev/net/tun")
    process = group.start("delay", [sys.executable, "-m", "testing.wire.delay", str(seconds)])
    process.wait_until(lambda: "ready" in process.log())
    rules = (f"rule add iif node{host.number} table 100" for host in network.values())
    _configure([], "link set dev delay up", "route add default dev delay table 100", *rules)


def _allow_forwarding(where: list[str]) -> None:
    set_sysctls(
        where,
        ipv4__ip_forward=1,
        ipv4__conf__all__route_localnet=1,
        ipv4__conf__all__rp_filter=0,
        ipv4__conf__default__rp_filter=0,
    )


def _configure(where: list[str], *commands: str) -> None:
    run(*where, "ip", "-batch", "-", script="\n".join(commands) + "\n")
