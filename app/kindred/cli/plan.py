"""`kindred plan`."""

import time
from collections.abc import Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from kindred.cli import options
from kindred.cli.flags import Flag, integer, number, positive_seconds
from kindred.cli.inputs import PathsArgument, read_inputs, warn
from kindred.cli.measuring import Readings
from kindred.model.errors import InputError

if TYPE_CHECKING:
    from kindred.model.snapshot import Snapshot
    from kindred.placement.policy import Policy

_BUDGET = 10.0
_search = partial(Flag, panel="Search")
_nodes = partial(Flag, panel="Nodes, when the input has none")


def plan(
    paths: PathsArgument = None,
    *,
    kubeconfig: options.Kubeconfig,
    context: options.Context,
    traffic: options.Traffic,
    output: Annotated[Literal["table", "json", "html"], options.output_flag],
    placement: options.Placement,
    move_cost: Annotated[
        float,
        options.placement_flag(
            "The share of all traffic that moving every pod once must save.",
            "SHARE",
            "0.01",
            number(float, "a number from 0 up", lambda n: n >= 0),
        ),
    ],
    extra_pods: Annotated[
        int,
        options.placement_flag(
            "Plan with up to this many more replicas, where they save most.",
            "N",
            "0",
            integer(0, 10_000),
        ),
    ],
    strategy: options.Strategy,
    budget: Annotated[
        float | None,
        _search("How long to search.", "SECONDS", parse=positive_seconds, otherwise=f"{_BUDGET:g}"),
    ],
    steps: Annotated[
        int | None,
        _search(
            "Search for this many steps instead. With the same seed, the plan is the same.",
            "N",
            parse=integer(1, 2**62),
        ),
    ],
    seed: Annotated[int, _search("The random seed.", "N", "0", integer(0, 2**32 - 1))],
    nodes: Annotated[
        int | None,
        _nodes(
            "How many nodes.", "N", parse=integer(1), otherwise="enough to be 70% full, at least 3"
        ),
    ],
    node_size: Annotated[
        str | None,
        _nodes(
            "What each node offers to pods.",
            "CPUxMEMORY",
            otherwise="4x16Gi, or more for a larger pod",
        ),
    ],
    zones: Annotated[int | None, _nodes("How many zones.", "N", parse=integer(1), otherwise="1")],
    sources: Readings,
) -> None:
    """Show what Kindred would do, and what that saves. Changes nothing."""
    from msgspec.structs import replace

    from kindred.cli.progress import Progress, message_if_slow
    from kindred.planner import search
    from kindred.planner.task import Effort
    from kindred.report.config_maps import config_map_notes
    from kindred.report.document import as_json
    from kindred.report.page import render_report
    from kindred.report.study import study
    from kindred.report.terminal import print_plan
    from kindred.report.wording import Origin
    from kindred.sources.cores import usable_cores
    from kindred.sources.files.prices import with_cloud_of
    from kindred.sources.files.what_if import with_daemons

    if budget and steps:
        warn(["--budget has no effect beside --steps"])
    policy = replace(placement.policy(manage_routing=True), move_cost=move_cost)
    reading = sources.reading(with_needs=True)
    snapshot, warnings = read_inputs(
        paths or [],
        kubeconfig=kubeconfig,
        context=context,
        traffic=traffic,
        reading=reading,
        scratch_volumes=policy.scratch_volumes,
        subnets=policy.subnets,
    )
    _check_size(snapshot)
    guessed_nodes = not (snapshot.nodes or nodes)
    cluster = [f"--kubeconfig={kubeconfig}"] * bool(kubeconfig)
    cluster += [f"--context={context}"] * bool(context)
    snapshot, assumptions = _with_nodes(snapshot, nodes, node_size, zones)
    policy = with_cloud_of(policy, snapshot.nodes.values())
    assumptions += config_map_notes(snapshot.graph)
    warnings += [*_unmatched(snapshot, policy), *_data_plane(snapshot)]

    if strategy == "kindred":
        with message_if_slow("Preparing the search. The first run has to compile it.", seconds=3):
            search.warm_up()
    progress = Progress("Starting", hint="Ctrl-C gives the best so far")
    effort = Effort(
        seed=seed,
        steps=steps,
        seconds=budget or _BUDGET,
        clock=time.monotonic,
        workers=usable_cores(),
        stop=progress.interrupted.is_set,
        progress=progress.advance,
    )
    with progress.shown():
        result = study(
            with_daemons(snapshot),
            policy,
            strategy=strategy,
            effort=effort,
            extra_pods=extra_pods,
            announce=progress.announce,
            assumptions=assumptions,
            warnings=warnings,
            reading=reading,
            guessed_nodes=guessed_nodes,
            kubectl_flags=cluster,
        )
    files = [*(paths or []), traffic, placement.node_prices, placement.distances]
    measured = result.document.measured
    inputs = _named(files, cluster, live=bool(cluster or not paths))
    origin = Origin(date.today(), inputs + (measured.traffic_sources if measured else []))
    if output == "json":
        print(as_json(result.document))
    elif output == "html":
        print(render_report(result, origin))
    else:
        print_plan(result, origin)


def _named(files: Sequence[Path | None], cluster: Sequence[str], *, live: bool) -> list[str]:
    from kindred.formats.text_file import name_of

    chosen = f"the cluster of {' '.join(cluster) or 'the current context'}"
    return [chosen] * live + [name_of(path) for path in files if path]


def _check_size(snapshot: "Snapshot") -> None:
    from kindred.formats.text_file import printable
    from kindred.planner.task import MAX_REPLICAS

    workloads = snapshot.workloads.values()
    if not workloads:
        raise InputError("nothing to plan: the input has no workloads or pods")
    if sum(workload.replicas for workload in workloads) > MAX_REPLICAS:
        largest = max(workloads, key=lambda workload: workload.replicas)
        raise InputError(
            f"more than the limit of {MAX_REPLICAS:,} pods; "
            f"{printable(largest.key)} alone asks for {largest.replicas:,}"
        )


def _with_nodes(
    snapshot: "Snapshot", count: int | None, size_text: str | None, zones: int | None
) -> tuple["Snapshot", list[str]]:
    from kindred.report import wording
    from kindred.sources.files import what_if

    if snapshot.nodes:
        if count or size_text or zones:
            raise InputError("--nodes, --node-size and --zones are for input with no Node objects")
        return snapshot, []
    size = what_if.size_needed(snapshot) if size_text is None else what_if.parse_size(size_text)
    zones = zones or 1
    count = count or what_if.nodes_needed(snapshot, size, zones=zones)
    if count > what_if.MAX_NODES:
        raise InputError(f"--nodes: more than the limit of {what_if.MAX_NODES:,}")
    if zones > count:
        raise InputError(f"--zones: {zones} zones need at least as many nodes, not {count}")
    assumption = (
        f"The input has no nodes, so this assumes {wording.count(count, 'node')} of {size} in "
        f"{wording.count(zones, 'zone')} (--nodes, --node-size, --zones). For your own nodes "
        "and their labels, add the output of `kubectl get nodes -o yaml`."
    )
    return what_if.with_nodes(snapshot, count=count, size=size, zones=zones), [assumption]


def _data_plane(snapshot: "Snapshot") -> list[str]:
    """Warns where `trafficDistribution` would be refused, ignored or changed."""
    if not any(edge.service for edge in snapshot.graph.edges):
        return []
    warnings = [f"{each.message}. {each.fix}" for each in snapshot.data_plane.caveats]
    warn(warnings)
    return warnings


def _unmatched(snapshot: "Snapshot", policy: "Policy") -> list[str]:
    """Warns of names that match nothing, since a misspelt one would change the figures."""
    from kindred.sources.files.prices import unmatched_names

    warnings = unmatched_names(policy, snapshot.nodes.values())
    if lost := {pod.node for pod in snapshot.pods.values() if pod.node} - snapshot.nodes.keys():
        warnings.append(f"pods run on {len(lost)} nodes that the input lacks, such as {min(lost)}")
    warn(warnings)
    return warnings
