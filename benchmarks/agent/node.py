"""One agent's CPU and memory, with its default interval.

Every connection carries new bytes between any two reports, through address translation. Besides
them, as many begin and end as would fill the table with connections that are kept for 120 s.
"""

import json
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice, product
from pathlib import Path

import msgspec
import psutil
from pyroute2 import NFCTSocket

from kindred.agent.conntrack import Conntrack
from kindred.agent.protocol import Receiver, Report
from kindred.sandbox.processes import ProcessGroup, free_port, wait_for
from kindred.scheduler.agents.port import ReportPort
from kindred.scheduler.agents.registration import new_identity
from testing import agents
from testing.wire.isolation import run
from testing.wire.network import set_sysctls

_CALLERS, _TARGETS, _INTERVAL, _PEER_ENTRIES = 30, 60, 30, 10_000
_RULES = """table ip load {
    counter sent {}
    chain services {
        type nat hook output priority -100
        ip daddr 10.9.96.0/24 dnat prefix to 10.9.2.0/24
    }
    chain arrival {
        type filter hook input priority 0
        ip daddr 10.9.0.0/16 counter name sent
        ip daddr 10.9.2.0/24 meta l4proto udp drop
    }
}"""


def prepare() -> None:
    run("ip", "-batch", "-", script="link set lo up\naddress add 10.9.0.1/16 dev lo\n")


def measure(sizes: Sequence[int], rounds: int) -> Iterator[str]:
    run("nft", "--file", "-", script=_RULES)
    set_sysctls(
        [],
        netfilter__nf_conntrack_acct=1,
        netfilter__nf_conntrack_udp_timeout=3600,
        netfilter__nf_conntrack_tcp_timeout_close=1,
    )
    print(f"{'connections':>12}{'ends a second':>15}{'cores':>8}{'MiB':>6}{'bytes counted':>15}")
    with ExitStack() as stack:
        callers = [
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(_CALLERS)
        ]
        for number, caller in enumerate(callers, 1):
            caller.bind((f"10.9.1.{number}", 0))
        for size in sizes:
            cores, mebibytes, counted = _run_agent(callers, size, rounds)
            print(f"{size:>12,}{size // 120:>15,}{cores:>8.3f}{mebibytes:>6.0f}{counted:>15.2%}")
            if cores > 0.1 or mebibytes > 100 or abs(counted - 1) > 0.01:
                yield f"{size:,} connections: past a tenth of a core or 100 MiB, or miscounted"
    ours, theirs = _reading_costs()
    print(f"CPU to read an entry: {ours:.1f} µs, and {theirs:.0f} µs with pyroute2")


def _run_agent(callers: list[socket.socket], size: int, rounds: int) -> tuple[float, float, float]:
    reports: list[Report] = []

    def touch() -> None:
        every = product(range(1024, 65536), range(1, _TARGETS + 1), callers)
        for port, target, caller in islice(every, size):
            caller.sendto(b"x" * 100, (f"10.9.96.{target}", port))

    def accept(_node: str, body: bytes, _age: int) -> None:
        reports.append(msgspec.msgpack.decode(body, type=Report))

    touch()
    (tls, certificate), address = new_identity(), ("127.0.0.1", free_port())
    port = ReportPort(address, tls, authenticate=lambda *_: "node", accept=accept, on_refusal=print)
    threading.Thread(target=port.serve_forever, daemon=True).start()
    with ProcessGroup() as group, port:
        agents.mount({"kindred.json": Receiver(1, *address, certificate)}, group.directory)
        (token := group.directory / "token").write_text("token")
        options = f"--receivers={group.directory}", f"--token-file={token}"
        agent = group.start("agent", [*agents.KINDRED, "agent", *options])
        agent.wait_until(lambda: reports)
        process, sent, began = psutil.Process(agent.pid), _sent(), time.monotonic()
        cpu, ended = sum(process.cpu_times()[:2]), 0
        for done in range(1, rounds + 1):
            touch()
            while len(reports) == done and agent.running:
                while ended < (time.monotonic() - began) * size / 120:
                    _refused_call(ended := ended + 1)
                time.sleep(0.01)
        cores = (sum(process.cpu_times()[:2]) - cpu) / (time.monotonic() - began)
        status = Path(f"/proc/{agent.pid}/status").read_text()
        agent.terminate()
        wait_for(lambda: len(reports) == rounds + 2, "the agent's last report")
        port.shutdown()
    counted = sum(flow[3] for report in reports[1:] for flow in report.flows)
    return cores, int(status.partition("VmHWM:")[2].split()[0]) / 1024, counted / (_sent() - sent)


def _refused_call(number: int) -> None:
    with socket.socket() as caller, suppress(ConnectionRefusedError):
        caller.connect((f"10.9.96.{number % _TARGETS + 1}", 1024 + number % 60_000))


def _sent() -> int:
    return int(
        json.loads(run("nft", "--json", "list", "counters"))["nftables"][1]["counter"]["bytes"]
    )


def _reading_costs() -> tuple[float, float]:
    """In microseconds for each entry, with the kernel's part."""
    with closing(Conntrack()) as table:
        began = time.process_time()
        count = sum(map(len, table.dump()))
        ours = (time.process_time() - began) / count
    with NFCTSocket() as peer:
        began = time.process_time()
        sizes = [
            each.get_nested("CTA_COUNTERS_ORIG", "CTA_COUNTERS_BYTES")
            for each in islice(peer.dump(), _PEER_ENTRIES)
        ]
        return ours * 1e6, (time.process_time() - began) / len(sizes) * 1e6
