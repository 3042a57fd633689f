"""`kindred rebalance`."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.cli import options
from kindred.cli.flags import Flag, integer
from kindred.cli.measuring import Sources
from kindred.model.errors import KindredError

if TYPE_CHECKING:
    from kindred.kube.client import Client
    from kindred.rebalance.live.round import Round
    from kindred.rebalance.migration import MigrationEvent
    from kindred.scheduler.cache.cache import SchedulerCache

_REASONS_SHOWN = 6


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
    cache = SchedulerCache(
        policy, scheduler=scheduler_name, traffic=read_traffic(traffic) if traffic else None
    )
    with closing(Client.connect(kubeconfig, context=context)) as client, _watching(client, cache):
        if collector:
            with cache.read() as state:
                snapshot, names = state.index.snapshot(), state.index.names
            measured = collector.once(snapshot, names)
            warn(measured.problems)
            cache.set_measured(measured.graph, measured.load)
        journal = Journal(Cooldowns(), cooldown=limits.cooldown)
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


@contextmanager
def _watching(client: "Client", cache: "SchedulerCache") -> Iterator[None]:

    watcher = cache.watcher(client, config_maps=True)
    # Fails at once, with one message, if the cluster cannot be reached.
    client.request("GET", "/api/v1/pods?limit=1")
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
    for why, pods in round_.staying.most_common(_REASONS_SHOWN):
        print(f"{pods} {'pod stays' if pods == 1 else 'pods stay'}: {why}")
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
