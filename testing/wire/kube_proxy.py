"""The real kube-proxy, in each node's network namespace."""

from functools import partial

import yaml

from kindred.sandbox import objects
from kindred.sandbox.client import Client
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for
from testing.wire.isolation import inside, run
from testing.wire.network import ROUTER, Host, Network, set_sysctls


def start(cluster: ControlPlane, network: Network) -> None:
    """The Nodes must exist, and must stay: kube-proxy exits when its own is deleted."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    address = {"server": cluster.url.replace("127.0.0.1", ROUTER), "tls-server-name": "127.0.0.1"}
    config["clusters"][0]["cluster"] |= address
    kubeconfig = cluster.directory / "kube-proxy.kubeconfig"
    kubeconfig.write_text(yaml.safe_dump(config))
    flags = [
        f"--kubeconfig={kubeconfig}",
        "--proxy-mode=nftables",
        # These would change the whole machine.
        "--conntrack-max-per-core=0",
        "--oom-score-adj=0",
    ]
    program = cluster.program("kube-proxy")
    proxies = {
        host: cluster.start(
            "kube-proxy", [*inside(host.pid), program, *flags, f"--hostname-override={node}"]
        )
        for node, host in network.items()
    }
    for host, proxy in proxies.items():
        proxy.wait_until(partial(_has_synced, host))
        # Thousands of connections a second would otherwise fill the table.
        set_sysctls(inside(host.pid), netfilter__nf_conntrack_tcp_timeout_time_wait=1)


def await_rules(api: Client, network: Network) -> None:
    """Until every node has rules for the Services and EndpointSlices as they now are.

    Watches keep their order, so it is enough to see rules for a pair that is made after them.
    """
    service = objects.service("marker", spec={"selector": None})
    service["metadata"] = {"generateName": "marker-"}
    name = api.create(service)["metadata"]["name"]
    api.create(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [ROUTER]}],
            "ports": [{"name": "", "port": 80}],
        }
    )
    waiting = list(network.values())

    def everywhere() -> bool:
        while waiting and f"{name}/tcp/__{ROUTER}" in _chains(waiting[-1]):
            waiting.pop()
        return not waiting

    wait_for(everywhere, "kube-proxy to write its rules", interval=0.2)
    for kind in ("EndpointSlice", "Service"):
        api.delete(kind, name)


def _has_synced(host: Host) -> bool:
    return "chain services" in _chains(host)


def _chains(host: Host) -> str:
    return run(*inside(host.pid), "nft", "list", "chains", "ip")
