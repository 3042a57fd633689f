"""The series that nodes, kubelets and meshes export, for a truth that the test chooses."""

from typing import NamedTuple

from kindred.model.resources import GIB


class Series(NamedTuple):
    metric: str
    labels: dict
    # A counter's growth per second, or a gauge's value. A function of the time may stand for it.
    amount: float
    counter: bool = True


class Flow(NamedTuple):
    """Calls within the namespace `shop`, per second."""

    source: str
    target: str
    requests: float
    sent: float
    returned: float


def gauge(metric, labels, value):
    return Series(metric, labels, value, counter=False)


def node_series(labels, *, cpu=0.1, memory=0.2, network=0.0, disk=0.0, pressure=None, old=False):
    """A node of 4 cores, 16 GiB, a 1 Gbit link and a 400 MB/s disk, with these shares in use."""
    size, free = 16 * GIB, 16 * GIB * (1 - memory)
    modes = {"idle": (1 - cpu) * 0.9, "iowait": (1 - cpu) * 0.1, "user": cpu}
    memories = {"MemTotal": size, "MemFree": free / 4, "Buffers": free / 4, "Cached": free / 2}
    if not old:
        memories |= {"MemAvailable": free, "Cached": free / 8}
    link, drive = {**labels, "device": "eth0"}, {**labels, "device": "sda"}
    return [
        *(
            Series("node_cpu_seconds_total", {**labels, "cpu": str(core), "mode": mode}, share)
            for core in range(4)
            for mode, share in modes.items()
        ),
        *(gauge(f"node_memory_{name}_bytes", labels, value) for name, value in memories.items()),
        gauge("node_network_speed_bytes", link, -125000 if old else 125e6),
        gauge("node_network_speed_bytes", {**labels, "device": "veth12"}, 1.25e9),
        Series("node_network_receive_bytes_total", link, network * 125e6 / 2),
        Series("node_network_transmit_bytes_total", link, network * 125e6),
        Series("node_network_receive_bytes_total", {**labels, "device": "lo"}, 9e8),
        Series("node_disk_io_time_seconds_total", drive, disk),
        Series("node_disk_io_time_seconds_total", {**labels, "device": "loop0"}, 1.0),
        Series("node_disk_read_bytes_total", drive, disk * 100e6),
        Series("node_disk_written_bytes_total", drive, disk * 300e6),
        *(
            Series(f"node_pressure_{kind}_waiting_seconds_total", labels, share)
            for kind, share in (pressure or {}).items()
        ),
    ]


def pod_series(name, *, cores=0.01, memory=32 << 20, network=0.0, disk=0.0, links=("eth0",)):
    """cAdvisor's series for a pod of two equal containers, its own cgroup and its sandbox."""
    pod = {"namespace": "shop", "pod": name}
    series = []
    for container, share in {"": 1.0, "POD": 0.3, "main": 0.5, "sidecar": 0.5}.items():
        labels = {**pod, "container": container}
        series += [
            Series("container_cpu_usage_seconds_total", labels, cores * share),
            gauge("container_memory_working_set_bytes", labels, memory * share),
        ]
        # A logical volume and the disk under it both count the same bytes.
        for device in ("/dev/dm-0", "/dev/sda"):
            for way, part in {"reads": 0.25, "writes": 0.75}.items():
                metric = f"container_fs_{way}_bytes_total"
                series.append(Series(metric, {**labels, "device": device}, disk * share * part))
    for link in links:
        labels = {**pod, "interface": link}
        series.append(Series("container_network_receive_bytes_total", labels, network))
        series.append(Series("container_network_transmit_bytes_total", labels, network / 3))
    return series


def istio(flow):
    ends = {"source_workload": flow.source, "destination_workload": flow.target}
    ends |= {"source_workload_namespace": "shop", "destination_workload_namespace": "shop"}
    # The callee's proxy misses the calls that never reach it.
    for reporter, share in {"source": 1.0, "destination": 0.9}.items():
        labels = {**ends, "reporter": reporter}
        for code, part in {"200": 0.8, "503": 0.2}.items():
            coded = {**labels, "response_code": code}
            yield Series("istio_requests_total", coded, flow.requests * share * part)
        yield Series("istio_request_bytes_sum", labels, flow.sent * share / 2)
        yield Series("istio_response_bytes_sum", labels, flow.returned * share / 2)
        yield Series("istio_tcp_received_bytes_total", labels, flow.sent * share / 2)
        yield Series("istio_tcp_sent_bytes_total", labels, flow.returned * share / 2)
    unknown = {"source_workload": "unknown", "source_workload_namespace": "unknown"}
    yield Series("istio_requests_total", {**ends, **unknown, "from": flow.source}, 999)


def linkerd(flow):
    kind = "dst_statefulset" if flow.target == "db" else "dst_deployment"
    labels = {"namespace": "shop", "deployment": flow.source, "direction": "outbound"}
    labels |= {"dst_namespace": "shop", kind: flow.target, "dst_service": "front"}
    inbound = {"namespace": "shop", "deployment": flow.target, "direction": "inbound"}
    yield Series("request_total", labels, flow.requests)
    yield Series("request_total", {**inbound, "client_id": flow.source}, flow.requests)
    for peer in ("src", "dst"):
        yield Series("tcp_write_bytes_total", {**labels, "peer": peer}, flow.sent)
        yield Series("tcp_read_bytes_total", {**labels, "peer": peer}, flow.returned)


def _hubble_views(flow):
    """What the caller's agent and the callee's know: each only its own pod's workload."""
    both = {"source_namespace": "shop", "destination_namespace": "shop"}
    gone = f"{flow.target}-7d9f8c6b5d-x2x4q"
    yield {**both, "source_workload": flow.source, "destination_pod": gone}
    yield {**both, "source_app": flow.source, "destination_workload": flow.target}


def hubble(flow):
    for labels, reporter in zip(_hubble_views(flow), ("client", "server"), strict=True):
        yield Series("hubble_http_requests_total", {**labels, "reporter": reporter}, flow.requests)
    yield from hubble_flows(flow._replace(requests=flow.requests * 7))
    yield from hubble_flows(Flow(flow.target, flow.source, flow.requests * 7, 0, 0))


def hubble_flows(flow):
    for labels, point in zip(_hubble_views(flow), ("to-overlay", "to-endpoint"), strict=True):
        passed = {**labels, "type": "Trace", "subtype": point, "verdict": "FORWARDED"}
        yield Series("hubble_flows_processed_total", passed, flow.requests)
        dropped = {**labels, "type": "Drop", "verdict": "DROPPED"}
        yield Series("hubble_flows_processed_total", dropped, 999)


def beyla(flow, metric="beyla_network_flow_bytes_total"):
    # The database is headless: it is called directly, with its two replicas on other nodes.
    sightings = [("a", "Service", 1.0), ("a", "Deployment", 1.0), ("b", "Deployment", 1.0)]
    if flow.target == "db":
        sightings = [(agent, "StatefulSet", 0.5) for agent in "abcd"]
    for agent, kind, share in sightings:
        ends = [(flow.source, "Deployment"), (flow.target, kind)]
        for direction, amount in {"request": flow.sent, "response": flow.returned}.items():
            labels = {"instance": agent, "direction": direction}
            for side, (name, owner_type) in zip(("src", "dst"), ends, strict=True):
                labels |= {f"k8s_{side}_owner_name": name, f"k8s_{side}_owner_type": owner_type}
                labels |= {f"k8s_{side}_namespace": "shop"}
            yield Series(metric, labels, amount * share)
            ends.reverse()


def obi(flow):
    return beyla(flow, "obi_network_flow_bytes_total")


def caretta(flow):
    labels = {"client_name": flow.source, "client_namespace": "shop", "client_kind": "Deployment"}
    labels |= {"server_name": flow.target, "server_namespace": "shop", "server_kind": "Deployment"}
    yield Series("caretta_links_observed", {**labels, "role": "1"}, flow.sent)
    yield Series("caretta_links_observed", {**labels, "role": "2"}, flow.returned)
    outside = {"server_name": f"{flow.target}.example", "server_namespace": "external"}
    yield Series("caretta_links_observed", {**labels, **outside, "role": "1"}, 999)


def traces(flow):
    metric = "traces_service_graph_request_total"
    yield Series(metric, {"client": flow.source, "server": flow.target}, flow.requests)
    virtual = {"client": "user", "server": flow.target, "connection_type": "virtual_node"}
    yield Series(metric, {**virtual, "from": flow.source}, 999)
