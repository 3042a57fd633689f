"""Runs every check. One that cannot be made says so, and the others go on."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from kindred.doctor import adoption, locality, routing, scheduling, sources, workloads
from kindred.doctor.agents import check_agents
from kindred.doctor.config_maps import unread_config_maps
from kindred.doctor.findings import Finding, Outcome
from kindred.doctor.rights import check_rights
from kindred.doctor.setup import Setup
from kindred.kube.client import ApiError
from kindred.report.wording import count
from kindred.sources.graph import traffic_graph
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.watch import read_cluster
from kindred.sources.prometheus.measurements import Measurements

_API_FIXES = {
    401: "Renew the credentials in the kubeconfig, or give another --kubeconfig.",
    403: "Grant the missing rights.",
}
_API_FIX = "See that the API server is up, and that --kubeconfig names the right one."


def run_checks(setup: Setup, *, clock: Callable[[], float] = time.time) -> dict[str, Outcome]:
    """Each check's outcome, by name."""
    cluster = Cluster(subnets=setup.policy.subnets, claiming=setup.claiming)
    unread: list[str] = []

    def read() -> Outcome:
        unread.extend(read_cluster(setup.client, cluster, config_maps=setup.config_maps))
        return Outcome(f"{count(len(cluster.nodes), 'node')}, {count(len(cluster.pods), 'pod')}")

    try:
        reading, answers = read(), True
    except ApiError as error:
        reading, answers = _failed(error), error.status == 403
    snapshot, declared = cluster.snapshot(explained=False), cluster.graph
    measured = setup.collector.once(snapshot, cluster.names) if setup.collector else Measurements()
    file = setup.traffic.resolve(cluster.names, strict=False) if setup.traffic else None
    graph = traffic_graph(declared, file=file, prometheus=measured.graph)
    snapshot = replace(snapshot, graph=cluster.located(graph))

    def run(check: Callable[[], Outcome], *, possible: bool) -> Outcome:
        try:
            return check() if possible else Outcome("the cluster cannot be read", skipped=True)
        except ApiError as error:
            return _failed(error)

    def check_labels() -> Outcome:
        found = workloads.check_labels(snapshot, declared)
        unseen = unread_config_maps(setup, cluster, snapshot.graph)
        return Outcome(found.summary, [*unseen, *found.findings])

    # With a kind missing, a dependency that is in order would seem to match nothing.
    seen, whole = not reading.findings, not reading.findings and not unread
    return {
        "cluster": reading,
        "rights": run(lambda: check_rights(setup, snapshot), possible=answers),
        "service": scheduling.check_service(setup),
        "scheduler": run(lambda: scheduling.check_lease(setup, clock()), possible=answers),
        "pending": run(lambda: scheduling.check_pending(setup, snapshot, clock()), possible=seen),
        "prometheus": sources.check_prometheus(setup, measured),
        "node-metrics": run(
            lambda: sources.check_node_metrics(setup, snapshot, measured), possible=seen
        ),
        "agents": check_agents(setup),
        "redis": sources.check_redis(setup),
        "labels": run(check_labels, possible=whole),
        "opt-in": run(lambda: workloads.check_opt_in(setup, snapshot, declared), possible=seen),
        "namespaces": run(lambda: adoption.check_namespaces(setup, snapshot), possible=whole),
        "routing": run(lambda: locality.check_routing(setup, snapshot), possible=whole),
        "replicas": run(lambda: locality.check_replicas(setup, snapshot), possible=whole),
        "endpoints": run(
            lambda: routing.check_endpoints(setup, snapshot, measured.skews), possible=whole
        ),
        "data-plane": run(lambda: routing.check_data_plane(setup, snapshot), possible=whole),
    }


def _failed(error: ApiError) -> Outcome:
    message = str(error)[:1].upper() + str(error)[1:]
    return Outcome("failed", [Finding("problem", message, _API_FIXES.get(error.status, _API_FIX))])
