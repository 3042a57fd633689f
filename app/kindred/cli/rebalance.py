"""`kindred rebalance`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.cli import options
from kindred.cli.flags import Flag, integer
from kindred.cli.measuring import Sources
from kindred.model.errors import KindredError

if TYPE_CHECKING:
    from kindred.kube.client import Client
    from kindred.placement.policy import Policy
    from kindred.rebalance.live.round import Round
    from kindred.rebalance.migration import MigrationEvent
    from kindred.scheduler.cache.cache import SchedulerCache
    from kindred.scheduler.replication.cooldowns import Cooldowns

_REASONS_SHOWN, _NAMES_SHOWN = 12, 3


def rebalance(
    *,
    kubeconfig: options.Kubeconfig,
    context: options.Context,
    scheduler_name: options.SchedulerName,
    traffic: options.Traffic,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the moves.")] = False,
    moves: Annotated[int, Flag("The most to make.", "N", "10", integer(1))],
    min_gain: options.MinGain,
    timeout: options.MoveTimeout,
    placement: options.Placement,
    sources: Sources,
) -> None:
    """Show the few moves with most gain, and ask before making them."""
    from kindred.cli.inputs import warn
    from kindred.cli.progress import message_if_slow
    from kindred.kube.client import Client
    from kindred.model.claiming import Claiming
    from kindred.rebalance.journal import Journal
    from kindred.rebalance.limits import Limits
    from kindred.rebalance.live.client import CommandClient
    from kindred.rebalance.live.round import Round
    from kindred.rebalance.trend import Trend
    from kindred.scheduler.cache.cache import SchedulerCache
    from kindred.scheduler.cache.snapshots import SnapshotBuffer
    from kindred.scheduler.replication.cooldowns import Cooldowns
    from kindred.sources.files.traffic import read_traffic

    policy = placement.policy()
    limits = Limits(min_gain=min_gain, per_hour=moves, timeout=timeout)
    collector = sources.collector()
    calls, cooldowns = read_traffic(traffic) if traffic else None, Cooldowns()
    with closing(Client.connect(kubeconfig, context=context)) as client, ExitStack() as stack:
        # Fails at once, with one message, if the cluster cannot be reached.
        client.request("GET", "/api/v1/pods?limit=1")
        policy = _follow_service(client, scheduler_name, policy, cooldowns)
        # If nothing acts on a namespace's label, the dry run before each eviction shows it.
        claiming = Claiming(scheduler_name)
        cache = SchedulerCache(policy, scheduler=scheduler_name, traffic=calls, claiming=claiming)
        stack.enter_context(_watching(client, cache))
        if collector:
            with cache.read() as state:
                snapshot, names = state.index.snapshot(), state.index.names
            measured = collector.once(snapshot, names)
            warn(measured.problems)
            cache.set_measured(measured.graph, measured.load)
        journal = Journal(cooldowns, cooldown=limits.cooldown)
        round_ = Round(
            cache, SnapshotBuffer(), CommandClient(client, cache), limits, journal, Trend()
        )
        warn([f"{notice.workload}: {notice.message}" for notice in round_.notices])
        with message_if_slow("Looking for moves...", seconds=2.0):
            round_.propose(stop=lambda: False)
        count = _show(round_)
        if count and not dry_run and (yes or _agrees(count)):
            _carry_out(round_, count, client)
        elif count:
            print("Nothing was moved.")


def _follow_service(
    client: "Client", scheduler: str, own: "Policy", cooldowns: "Cooldowns"
) -> "Policy":
    """The policy under the service's rules. The workloads that it leaves alone are left alone."""
    from kindred.cli.inputs import warn
    from kindred.kube.client import ApiError
    from kindred.placement.policy import Policy
    from kindred.rebalance.journal import workload_marks
    from kindred.rebalance.live.checkpoint import published

    try:
        found = published(client, scheduler)
    except ApiError as error:
        warn([f"the service may refuse some moves, since its rules cannot be read: {error}"])
        return own
    if found is None:
        return own
    if found.stored.moving:
        cooldowns.merge(workload_marks(found.stored.marks))
    policy = found.stored.rules.applied_to(own)
    warn(
        [
            f"--{name.replace('_', '-')} is looser than the service's rule in the Lease "
            f"{found.lease}, which holds"
            for name in found.stored.rules.__struct_fields__
            if getattr(own, name) not in (getattr(policy, name), getattr(Policy(), name))
        ]
    )
    return policy


@contextmanager
def _watching(client: "Client", cache: "SchedulerCache") -> Iterator[None]:
    watcher = cache.watcher(client, config_maps=True)
    watcher.start()
    try:
        while not watcher.wait_synced(5.0):
            if problems := watcher.problems:
                raise KindredError(f"cannot read the cluster: {min(problems.values())}")
        yield
    finally:
        watcher.stop()


def _show(round_: "Round") -> int:
    """Prints the moves that pass a dry run, and counts them."""
    from kindred.formats.text_file import printable

    started = [progress for progress in round_.dry_run() if progress.result == "started"]
    for progress in started:
        print(f"{progress.move.workload}: {progress.step.describe(progress.move)}")
    if started:
        gain = sum({id(progress.step): progress.step.local for progress in started}.values())
        print(f"\nModelled change in traffic that stays on its node: {100 * gain:+.3g} points.")
    elif round_.movable:
        print("No move is worth making.")
    else:
        print("No pod may be moved." if round_.staying else "No running pod names this scheduler.")
    named = round_.named_staying()
    for why, pods in round_.staying.most_common(_REASONS_SHOWN):
        print(printable(f"{pods} {'pod stays' if pods == 1 else 'pods stay'}: {why}"))
        workloads = [one for one in named if one.reason == why]
        for one in workloads[:_NAMES_SHOWN]:
            more = len(one.pods) - _NAMES_SHOWN
            names = ", ".join(one.pods[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
            cost = f"; its calls between nodes are {100 * one.leaves_node:.3g}% of all traffic"
            print(printable(f"  {one.workload}: {names}{cost * bool(one.leaves_node)}"))
        if (more := len(workloads) - _NAMES_SHOWN) > 0:
            print(f"  and {more:,} more workload{'s' * (more > 1)}")
    return len(started)


def _agrees(count: int) -> bool:
    print(f"Move {count} pod{'s' * (count > 1)}? [y/N] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print()
    return answer.strip().lower() in ("y", "yes")


def _carry_out(round_: "Round", count: int, client: "Client") -> None:
    from kindred.cli.inputs import warn
    from kindred.kube.events import EventRecorder

    moved, recorder = 0, EventRecorder(client)
    for progress in round_.carry_out():
        moved += progress.result == "moved"
        print(_line(progress), flush=True)
        if event := round_.event(progress):
            try:
                recorder.send(event)
            except KindredError as error:
                warn([f"could not create an Event: {error}"])
    print(f"Moved {moved} of {count}.")
    if round_.halted:
        raise KindredError(f"stopped: {round_.halted}")
    if moved < count:
        raise typer.Exit(1)


def _line(progress: "MigrationEvent") -> str:
    from kindred.formats.text_file import printable

    move = progress.move
    match progress.result:
        case "started":
            text = f"moving {progress.pod} to {move.target}"
        case "moved":
            text = f"Ready on {move.target}"
        case "skipped":
            text = f"skipped: {progress.why}"
        case _:
            text = progress.why
    return printable(f"{move.workload}: {text}")
