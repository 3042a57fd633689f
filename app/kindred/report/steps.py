"""What to do next, in order: first what changes least."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from kindred.model.claiming import SCHEDULE_KEY
from kindred.model.graph import ROUTING_KEY
from kindred.rebalance.eviction_filter import OPT_IN
from kindred.report.summary import Outcome
from kindred.report.wording import count, some


class Step(Struct, frozen=True):
    title: str
    # What is to be typed stands in backquotes.
    text: str
    command: str = ""


class Context(NamedTuple):
    """What the plan itself does not tell."""

    # Whether the running service shows this, with its own settings.
    on_page: bool = False
    # Whether Kindred is known to run in the cluster, and to manage routing there.
    installed: bool = False
    managing_routing: bool = False
    # Whether every workload that the plan places names Kindred already.
    opted_in: bool = False
    # The flags that chose the cluster, for every command.
    flags: Sequence[str] = ()
    # Sentences: what was measured, and what another plan would give with the label or more pods.
    measured: str = ""
    with_label: str = ""
    with_more_pods: str = ""


def steps(outcome: Outcome, context: Context) -> Iterator[Step]:
    summary, known = outcome.summary, outcome.summary.known
    if not summary.saving:
        yield from _finding_out(outcome, context)
        return
    # Pods whose calls are unknown must not be moved away from their partners.
    first = [Step("Measure the traffic", _measuring(context))] * known.mostly_silent
    moving = [*_placing(outcome, context), *_resizing(outcome)]
    changes = [*_routing(outcome, context), *(first + moving if moving else ())]
    if not (_gains(outcome) or context.with_label):
        changes = []
    if known.misses_bytes:
        yield _reconnecting(outcome)
    if changes and not context.installed:
        yield Step("Install Kindred", "That alone changes no workload.")
    yield from changes
    if known.unpriced:
        yield Step(
            "Say where the outside partners are",
            "Annotate their Services with `kindred/zone`, or give `--subnets`.",
        )
    if not known.enough_traffic or (outcome.zones > 1 and not known.with_bytes):
        if not any(step in changes for step in first):
            yield Step("Measure the traffic to price it", _measuring(context))
    elif not changes:
        yield Step("Change nothing", "The plan costs no less, and keeps no more calls local.")
    if context.with_more_pods:
        yield Step("Consider a few more replicas", context.with_more_pods)


def _gains(outcome: Outcome) -> bool:
    """Whether the plan is better in anything that the report shows."""
    before, after, saving = outcome.before, outcome.summary.after, outcome.summary.saving
    losses = [
        (before.exposure.node, after.exposure.node),
        (before.exposure.zone, after.exposure.zone),
    ]
    parts = (saving.routing, saving.placement, saving.extra_pods) if saving else ()
    return (
        bool(saving and saving.total > 0)
        or sum(part.node_gain for part in parts) > 0
        or sum(part.zone_gain for part in parts) > 0
        or any(old and new and new.share < old.share for old, new in losses)
        or after.unplaced_pods < before.unplaced_pods
        or before.peak_endpoint_load
        > max(after.peak_endpoint_load, outcome.policy.max_endpoint_load)
        # Even load is that goal's own reward.
        or outcome.policy.goal == "balance"
    )


def _measuring(context: Context) -> str:
    agents = "Run Kindred's agents (`agent.enabled=true`), which change no workload"
    plan = ", and plan with `--kindred-url`. Or give `--prometheus-url` or `--traffic`"
    return f"{agents}{plan * (not context.on_page)}."


def _reconnecting(outcome: Outcome) -> Step:
    return Step(
        "Restart the callers with old connections",
        f"The agents count a connection once it is made again. Use `kubectl rollout restart` for "
        f"{some(list(outcome.summary.known.uncounted))}.",
    )


def _finding_out(outcome: Outcome, context: Context) -> Iterator[Step]:
    known = outcome.summary.known
    if known.mostly_uncounted:
        yield _reconnecting(outcome)
    elif not known.enough_traffic:
        declaring = "You can also declare calls with `kindred/depends-on`."
        yield Step("Measure the traffic", f"{_measuring(context)} {declaring}")
    if not known.enough_requests:
        yield Step(
            "Give the pods requests for CPU and memory",
            "With `--prometheus-url`, `kindred plan` suggests them from what the pods use.",
        )
    yield Step("Look again", "Move no pod and remove no node for this plan until then.")


def _routing(outcome: Outcome, context: Context) -> Iterator[Step]:
    summary = outcome.summary
    if not (summary.known.enough_traffic and (summary.needs_routing or context.with_label)):
        return
    spaces = summary.namespaces_to_route
    lines = ["Set `--manage-routing on` (`manageRouting` in the chart)."] * (
        not context.managing_routing
    )
    lines += ["No pod restarts.", *filter(None, [context.with_label])]
    command = _label(spaces, context, f"{ROUTING_KEY}=enabled") if spaces else ""
    yield Step("Let it route the Services", " ".join(lines), command)


def _placing(outcome: Outcome, context: Context) -> Iterator[Step]:
    spaces = [name for name in outcome.summary.namespaces_to_place if name != "kube-system"]
    if not spaces:
        return
    goal, labels = outcome.policy.goal, list[str]()
    lines = [f"Run it with `--goal {goal}`."] * (goal != "traffic" and not context.on_page)
    if not context.opted_in:
        labels.append(f"{SCHEDULE_KEY}=enabled")
        lines.append("With `webhook.enabled=true`, the label gives it each new pod.")
    if outcome.moves:
        labels.append(f"{OPT_IN}=enabled")
        lines.append("`kindred rebalance` moves running pods, within disruption budgets.")
    yield Step(
        f"Let it move {count(outcome.moves, 'pod')}" if outcome.moves else "Let it place the pods",
        " ".join(lines) or "Deploy the workloads. They already name Kindred.",
        _label(spaces, context, *labels) if labels else "",
    )


def _resizing(outcome: Outcome) -> Iterator[Step]:
    nodes = outcome.summary.nodes
    if extra := outcome.extra_pods:
        named = some([f"{n:,} of {key}" for key, n in extra.items()])
        yield Step(f"Add {count(sum(extra.values()), 'pod')}", f"{named}. Kindred does not scale.")
    if nodes.to_remove:
        instead = f" The plan fills {some(nodes.to_add)} instead." * bool(nodes.to_add)
        yield Step(
            f"Remove {count(len(nodes.to_remove), 'emptied node')}",
            f"You or a node autoscaler remove {some(nodes.to_remove)}.{instead}",
        )


def _label(spaces: Sequence[str], context: Context, *labels: str) -> str:
    return shlex.join(["kubectl", *context.flags, "label", "namespace", *spaces, *labels])
