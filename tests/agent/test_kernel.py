"""The agent on the kernel's own connection tracking.

That needs a namespace of its own, so this file runs itself as a program and judges its results.
"""

import json
import pickle
import socket
import struct
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from pyroute2 import NFCTSocket

from kindred.agent.conntrack import Conntrack, as_text
from kindred.agent.node import Reporter
from testing.agents import KINDRED
from testing.wire.isolation import inside, run
from testing.wire.network import set_sysctls

ROOT = Path(__file__).parents[2]
UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
# The caller, the endpoint and the Service.
V4, V6 = ("10.9.0.1", "10.9.0.2", "10.9.0.80"), ("fd09::1", "fd09::2", "fd09::80")
MASQUERADED, UNTRACKED, ZONED = 8001, 8002, 8003
PODS, POOL_BYTES = ("10.8.0.2", "10.8.1.2", "10.8.1.3"), (1_000_000, 2_000_000, 4_000_000)
RULES = f"""table inet test {{
    counter seen {{}}
    chain raw {{
        type filter hook output priority -300
        tcp dport {UNTRACKED} notrack; tcp sport {UNTRACKED} notrack
        tcp dport {ZONED} ct zone set 5; tcp sport {ZONED} ct zone set 5
    }}
    chain raw_in {{
        type filter hook prerouting priority -300
        tcp dport {UNTRACKED} notrack; tcp sport {UNTRACKED} notrack
    }}
    chain services {{
        type nat hook output priority -100
        ip daddr {V4[2]} dnat ip to {V4[1]}; ip6 daddr {V6[2]} dnat ip6 to {V6[1]}
    }}
    chain masquerading {{
        type nat hook postrouting priority 100
        tcp dport {MASQUERADED} snat ip to 10.9.0.3
    }}
    chain arrival {{ type filter hook input priority 0; counter name seen; }}
}}"""


class Pair:
    """Both ends of a connection."""

    def __init__(self, addresses, port=8000, *, direct=False):
        caller, endpoint, service = addresses
        family = socket.AF_INET6 if ":" in caller else socket.AF_INET
        with socket.create_server((endpoint, port), family=family) as server:
            target = (endpoint if direct else service, port)
            self.near = socket.create_connection(target, source_address=(caller, 0))
            self.far = server.accept()[0]

    def call(self):
        for one, other in ((self.near, self.far), (self.far, self.near)):
            # Or a delayed acknowledgement could fall between two counts.
            other.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            one.sendall(b"x" * 1000)
            other.recv(1000, socket.MSG_WAITALL)
        return self

    def close(self):
        self.far.close()
        self.near.close()


class Pod:
    """A namespace behind a link of its own or a shared bridge. It sends what it is asked for."""

    PROGRAM = """
import socket, sys, threading
def answer(link):
    while size := link.recv(8):
        link.sendall(bytes(int.from_bytes(size)))
print(flush=True)
for address in sys.stdin:
    link = socket.create_connection((address.strip(), 9000))
    threading.Thread(target=answer, args=(link,), daemon=True).start()
"""

    def __init__(self, number, *, bridged):
        command = ["unshare", "--net", sys.executable, "-c", self.PROGRAM]
        self.process = subprocess.Popen(
            command, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        )
        self.process.stdout.readline()
        name, pid = f"pod{number}", self.process.pid
        self.gateway = f"10.8.{int(bridged)}.1"
        how = "master bridge0" if bridged else ""
        outer = [f"link add {name} up {how} type veth peer name eth0 netns {pid}"]
        outer += [f"address add {self.gateway}/24 dev {name}"] * (not bridged)
        inner = [f"address add {PODS[number]}/24 dev eth0", "link set eth0 up"]
        for where, commands in (([], outer), (inside(pid), inner)):
            run(*where, "ip", "-batch", "-", script="\n".join([*commands, ""]))

    def connect(self):
        with socket.create_server((self.gateway, 9000)) as server:
            self.process.stdin.write(f"{self.gateway}\n".encode())
            self.process.stdin.flush()
            return server.accept()[0]

    def end(self):
        self.process.communicate()


def receive(link, size):
    link.sendall(size.to_bytes(8))
    link.recv(size, socket.MSG_WAITALL)


def forget_all():
    """They end as when their time runs out: with an event."""
    with NFCTSocket(socket.AF_UNSPEC) as peer:
        peer.flush()


def measure(output):
    links = [f"address add {each} dev lo" for each in (*V4, *V6, "10.9.0.3")]
    links += ["link add bridge0 up type bridge", "address add 10.8.1.1/24 dev bridge0"]
    run("ip", "-batch", "-", script="\n".join(["link set lo up", *links, ""]))
    run("nft", "--file", "-", script=RULES)
    old, found = Pair(V4, direct=True).call(), {}
    pods = [Pod(number, bridged=bool(number)) for number in range(3)]
    pools = [pod.connect() for pod in pods]

    def step(name, *actions):
        def seen():
            return json.loads(run("nft", "-j", "list", "counters"))["nftables"][1]["counter"][
                "bytes"
            ]

        before = seen()
        for action in actions:
            action()
        found[name] = (seen() - before, reporter.report())

    with closing(Conntrack()) as table:
        reporter = Reporter(table, interval=30, sysctls=output.parent)
        step("no accounting")
        reporter = Reporter(table, interval=30)
        step("older than accounting", old.call)
        fresh = [pod.connect() for pod in pods]
        sizes = (*zip(pools, POOL_BYTES, strict=True), *((each, 500_000) for each in fresh))
        step("pools", *(partial(receive, *each) for each in sizes))
        for link in (*pools, *fresh):
            # With a reset, so that nothing more is sent once the pod is gone.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            link.close()
        for pod in pods:
            pod.end()
        step("the old ones end", old.close, forget_all)
        for name, addresses in (("IPv4", V4), ("IPv6", V6)):
            kept = []
            step(f"{name}, new", lambda a=addresses, kept=kept: kept.append(Pair(a).call()))
            step(f"{name}, kept alive", kept[0].call, kept[0].call)
            step(f"{name}, ended", kept[0].call, kept[0].close, forget_all)
            short = [lambda a=addresses: Pair(a).call().close()] * 200
            step(f"{name}, short", *short, forget_all, *short)
            step(f"{name}, quiet", forget_all)
        step("masqueraded", lambda: Pair(V4, MASQUERADED).call().close())
        step("direct", lambda: Pair(V4, direct=True).call().close())
        for name, port in (("untracked", UNTRACKED), ("in a zone", ZONED)):
            step(name, lambda port=port: Pair(V4, port, direct=True).call().close())

        kept = Pair(V6).call()
        reporter = Reporter(table, interval=30)
        step("after a restart", kept.call)
        ours = [(as_text(c[0]), c[4], c[6], c[7], c[8]) for some in table.dump() for c in some]
        with NFCTSocket(socket.AF_UNSPEC) as peer:
            theirs = [by_pyroute2(each) for each in peer.dump() if not each.get_attr("CTA_ZONE")]
        found["tables"] = ours, theirs

        set_sysctls([], netfilter__nf_conntrack_events=1)
        with socket.socket(type=socket.SOCK_DGRAM) as flood:
            sends = [lambda p=p: flood.sendto(b"", (V4[1], p)) for p in range(10_000, 40_000)]
            step("flooded", *sends, forget_all)
    output.write_bytes(pickle.dumps(found))


def by_pyroute2(entry):
    address = entry.get_nested("CTA_TUPLE_ORIG", "CTA_TUPLE_IP")
    return (
        address.get_attr("CTA_IP_V4_SRC") or address.get_attr("CTA_IP_V6_SRC"),
        entry.get_nested("CTA_TUPLE_ORIG", "CTA_TUPLE_PROTO", "CTA_PROTO_SRC_PORT"),
        entry.get_attr("CTA_ID"),
        entry.get_nested("CTA_COUNTERS_ORIG", "CTA_COUNTERS_BYTES"),
        entry.get_nested("CTA_COUNTERS_REPLY", "CTA_COUNTERS_BYTES"),
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    output = tmp_path_factory.mktemp("kernel") / "results"
    script = 'PATH=$PATH:/usr/sbin:/sbin exec "$0" -m tests.agent.test_kernel "$1"'
    subprocess.run([*UNSHARE, "sh", "-c", script, sys.executable, output], cwd=ROOT, check=True)
    return pickle.loads(output.read_bytes())


def assert_counted(result, flow):
    """To within one acknowledgement on either side of the step."""
    seen, report = result
    assert seen > 2000
    assert [each[:3] for each in report.flows] == [flow]
    assert report.flows[0][3] == pytest.approx(seen, abs=2 * 72)


@pytest.mark.parametrize("kind", ["new", "kept alive", "ended", "short"])
@pytest.mark.parametrize(("family", "flow"), [("IPv4", V4), ("IPv6", V6)])
def test_each_byte_is_counted_once_and_goes_to_the_real_endpoint(results, family, flow, kind):
    assert_counted(results[f"{family}, {kind}"], flow)
    assert results[f"{family}, quiet"][1].flows == []


def test_masquerading_does_not_hide_the_caller(results):
    assert_counted(results["masqueraded"], V4)


def test_a_call_straight_to_a_pod_names_no_service(results):
    assert_counted(results["direct"], (*V4[:2], ""))


def test_a_restarted_agent_counts_nothing_again(results):
    assert_counted(results["after a restart"], V6)


@pytest.mark.parametrize("kind", ["untracked", "in a zone"])
def test_what_cannot_be_counted_once_is_left_out(results, kind):
    seen, report = results[kind]
    assert (seen > 2000, report.flows) == (True, [])


def test_it_says_where_there_are_no_counters(results):
    assert not results["no accounting"][1].health.accounting
    report = results["older than accounting"][1]
    assert report.health.accounting
    assert [flow for flow in report.flows if flow[0] not in PODS] == [(*V4[:2], "", 0)]


def test_a_pods_interface_tells_what_its_old_connections_carry(results):
    report = results["pools"][1]
    assert {flow[0] for flow in report.flows if not flow[3]} >= {*PODS}
    assert report.uncounted == pytest.approx(dict(zip(PODS, POOL_BYTES, strict=True)), rel=0.1)


def test_it_knows_the_nodes_own_addresses(results):
    others = {"10.9.0.3", "10.8.1.1", "127.0.0.1", "::1"}
    assert set(results["no accounting"][1].addresses) == {*V4, *V6, "10.8.0.1", *others}


def test_the_table_reads_as_with_pyroute2(results):
    ours, theirs = results["tables"]
    assert len(ours) >= 3
    assert Counter(each[:3] for each in ours) == Counter(each[:3] for each in theirs)
    assert sum(sum(each[3:]) for each in ours) == pytest.approx(
        sum(sum(each[3:]) for each in theirs), abs=72
    )


def test_events_that_find_no_room_are_counted(results):
    report = results["flooded"][1]
    # An empty datagram has 28 bytes.
    counted = sum(flow[3] for flow in report.flows if flow[1] == V4[1]) // 28
    assert report.dropped.events > 0
    assert counted + report.dropped.events == pytest.approx(30_000, abs=10)


def start(tmp_path, *wrapper, program=KINDRED):
    (tmp_path / "token").write_text("token")
    flags = [f"--receivers={tmp_path}", f"--token-file={tmp_path / 'token'}", "--interval=0.2"]
    command = [*UNSHARE, *wrapper, *program, "agent", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_without_net_admin_it_says_what_it_needs(tmp_path):
    with start(tmp_path, "setpriv", "--bounding-set=-all") as agent:
        assert "the capability NET_ADMIN" in agent.communicate()[1]
    assert agent.returncode == 1


def test_net_admin_is_enough_and_it_loads_nothing_heavy(tmp_path):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); " + KINDRED[-1]
    only = "setpriv", "--bounding-set=-all,+net_admin"
    with start(tmp_path, *only, program=[*KINDRED[:-1], code]) as agent:
        logged = [agent.stderr.readline() for _ in range(2)]
        agent.terminate()
        loaded = set(agent.communicate()[0].split())
    assert agent.returncode == 0
    assert "set net.netfilter.nf_conntrack_acct" in logged[0]
    assert "names no Kindred yet" in logged[1]
    assert "kindred.agent.run" in loaded
    heavy = {"numpy", "numba", "scipy", "kubernetes", "fastapi", "httpx", "kindred.planner"}
    assert loaded & heavy == set()


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
