"""`kindred rebalance`, and the rebalancer's flags of `kindred serve`."""

import math
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kindred.cli import options
from kindred.cli.measuring import Sources, with_sources
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.cli.settings import Settings
    from kindred.kube.client import Client
    from kindred.rebalance.live.controller import Schedule
    from kindred.rebalance.live.round import Round
    from kindred.rebalance.migration import MigrationEvent
    from kindred.scheduler.cache.cache import SchedulerCache

_COOLDOWN_INTERVALS = 10
_REASONS_SHOWN = 6
MAX_TIMEOUT = 3600.0


def _flag(text: str, metavar: str | None = None, default: str | bool = True) -> object:
    return typer.Option(
        help=text, metavar=metavar, show_default=default, rich_help_panel="Rebalancing"
    )


ModeFlag = Annotated[Literal["off", "dry-run", "on"], _flag("Whether to move running pods.")]
IntervalFlag = Annotated[float, _flag("Between rounds.", "SECONDS")]
MinGainFlag = Annotated[
    float, _flag("The least gain of a move, as a multiple of the traffic per pod.", "X")
]
PerHourFlag = Annotated[
    int | None, _flag("The most moves in any hour.", "N", "a tenth of the pods, at least 20")
]
AtOnceFlag = Annotated[int, _flag("The most moves under way at a time.", "N")]
CooldownFlag = Annotated[
    float | None, _flag("How long a moved workload is left alone.", "SECONDS", "10 intervals")
]
TimeoutFlag = Annotated[float, _flag("How long a replacement may take to be Ready.", "SECONDS")]
WindowFlag = Annotated[
    str, _flag("When to move, such as 'Mon-Fri 22:00-06:00 Europe/Paris'.", "TIMES", "any time")
]


def schedule_of(settings: "Settings") -> "Schedule":
    from kindred.rebalance.limits import Limits, parse_windows
    from kindred.rebalance.live.controller import Schedule

    interval, cooldown = settings.rebalance_interval, settings.rebalance_cooldown
    limits = Limits(
        min_gain=settings.rebalance_min_gain,
        per_hour=settings.rebalance_per_hour,
        at_once=settings.rebalance_at_once,
        cooldown=_COOLDOWN_INTERVALS * interval if cooldown is None else cooldown,
        timeout=settings.rebalance_timeout,
        windows=parse_windows(settings.rebalance_window),
    )
    return Schedule(settings.rebalance, interval, limits)


@with_sources
def rebalance(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Else $KUBECONFIG or ~/.kube/config.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")
    ] = None,
    scheduler_name: Annotated[
        str, typer.Option(metavar="NAME", help="Only this scheduler's pods move.")
    ] = "kindred",
    traffic: options.TrafficFlag = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the moves.")] = False,
    moves: Annotated[int, typer.Option(metavar="N", min=1, help="The most to make.")] = 10,
    min_gain: MinGainFlag = 0.25,
    timeout: TimeoutFlag = 300.0,
    goal: options.GoalFlag = None,
    routing: options.RoutingFlag = None,
    max_share: options.MaxShareFlag = None,
    ceiling: options.CeilingFlag = None,
    cloud: options.CloudFlag = None,
    distances: options.DistancesFlag = None,
    node_prices: options.NodePricesFlag = None,
    *,
    sources: Sources,
) -> None:
    """Show the few moves with most gain, and ask before making them."""
    from kindred.cli.inputs import warn
    from kindred.cli.progress import message_if_slow
    from kindred.kube.client import Client
    from kindred.rebalance.journal import Journal
    from kindred.rebalance.limits import Limits
    from kindred.rebalance.live.client import OutsideGround
    from kindred.rebalance.live.round import Round
    from kindred.rebalance.trend import Trend
    from kindred.scheduler.cache.cache import SchedulerCache
    from kindred.scheduler.cache.snapshots import SnapshotBuffer
    from kindred.scheduler.replication.cooldowns import Cooldowns
    from kindred.sources.files.traffic import read_traffic

    if not 0 < min_gain < math.inf:
        raise InputError(f"--min-gain: expected a number above 0, not {min_gain:g}")
    if not 0 < timeout <= MAX_TIMEOUT:
        raise InputError(f"--timeout: expected up to {MAX_TIMEOUT:g} seconds, not {timeout:g}")
    policy = options.build_policy(
        goal=goal,
        routing=routing,
        max_share=max_share,
        ceiling=ceiling,
        cloud=cloud,
        distances=distances,
        node_prices=node_prices,
    )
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
        this = Round(
            cache, SnapshotBuffer(), OutsideGround(client, cache), limits, journal, Trend()
        )
        warn([f"{notice.workload}: {notice.message}" for notice in this.notices])
        with message_if_slow("Looking for moves...", seconds=2.0):
            this.propose(stop=lambda: False)
        count = _show(this)
        if count and not dry_run and (yes or _agrees(count)):
            _carry_out(this, count, client)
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


def _show(this: "Round") -> int:
    """Prints the moves that pass a rehearsal, and counts them."""
    started = [news for news in this.rehearse() if news.result == "started"]
    for news in started:
        print(f"{news.move.workload}: {news.step.describe(news.move)}")
    if started:
        gain = sum({id(news.step): news.step.local for news in started}.values())
        print(f"\nModelled change in traffic that stays on its node: {100 * gain:+.3g} points.")
    elif this.movable:
        print("No move is worth making.")
    else:
        print("No pod may be moved." if this.staying else "No running pod names this scheduler.")
    for why, pods in this.staying.most_common(_REASONS_SHOWN):
        print(f"{pods} {'pod stays' if pods == 1 else 'pods stay'}: {why}")
    return len(started)


def _agrees(count: int) -> bool:
    print(f"Move {count} pod{'s' * (count > 1)}? [y/N] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print()
    return answer.strip().lower() in ("y", "yes")


def _carry_out(this: "Round", count: int, client: "Client") -> None:
    from kindred.cli.inputs import warn
    from kindred.kube.events import EventRecorder

    moved, recorder = 0, EventRecorder(client)
    for news in this.carry_out():
        moved += news.result == "moved"
        print(_line(news), flush=True)
        if event := this.event(news):
            try:
                recorder.send(event)
            except KindredError as error:
                warn([f"could not create an Event: {error}"])
    print(f"Moved {moved} of {count}.")
    if this.halted:
        raise KindredError(f"stopped: {this.halted}")
    if moved < count:
        raise typer.Exit(1)


def _line(news: "MigrationEvent") -> str:
    from kindred.formats.text_file import printable

    move = news.move
    match news.result:
        case "started":
            text = f"moving {news.pod} to {move.target}"
        case "moved":
            text = f"Ready on {move.target}"
        case "skipped":
            text = f"skipped: {news.why}"
        case _:
            text = news.why
    return printable(f"{move.workload}: {text}")
