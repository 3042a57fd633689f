"""The shop and a database outside it, with no labels, mesh or Prometheus: agents alone."""

from collections.abc import Iterator

from benchmarks.wire import apps
from benchmarks.wire.loop import FLAGS, follow_moves
from kindred.model.graph import ROUTING_KEY
from kindred.rebalance.eviction_filter import OPT_IN
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.wire.agents import TOLERANCE, Burst, Watch, watching
from testing.wire.app import App
from testing.wire.client import Client
from testing.wire.rig import Rig

_DATABASE = "shop/orders-db"
# The rarest edge has a call each five seconds.
_SECONDS, _INTERVAL = 10, 3
# Of all bytes, between the share that Kindred said would cross zones and the share that does.
_PROMISE = 0.1


def check_agents(rig: Rig) -> Iterator[str]:
    shop = apps.shop(declared=False)
    items = [objects.namespace("shop"), *(i for i in shop.items if i["kind"] != "Namespace")]
    app = shop._replace(items=items, calls={**shop.calls, ("shop/checkout", _DATABASE): 8})
    kept = app._replace(kept_alive=set(app.calls))
    with watching(rig, kept, _DATABASE, interval=_INTERVAL, scheduled=True) as watch:
        yield from _compare(watch, kept, "kept-alive connections")
    flags = (*FLAGS, "--manage-routing=on", "--routing-quiet-time=1")
    with watching(rig, app, _DATABASE, *flags, interval=_INTERVAL, scheduled=True) as watch:
        yield from _compare(watch, app, "a connection for each call")
        yield from _improve(watch)


def _compare(watch: Watch, app: App, title: str) -> Iterator[str]:
    print(f"\nBytes with {title}\n{'edge':<52}{'agents':>10}{'senders':>10}{'error':>9}")
    edges = watch.compare(_SECONDS)
    # One more is from the client.
    if len(edges) != len(app.calls) + 1:
        yield f"{title}: {len(edges)} edges, not {len(app.calls) + 1}"
    for pair, (measured, counted) in sorted(edges.items()):
        name, error = " > ".join(pair), (measured - counted) / max(counted, 1)
        print(f"{name:<52}{measured:>10.0f}{counted:>10.0f}{error:>+9.2%}")
        if abs(error) > TOLERANCE or not counted:
            yield f"{title}, {name}: off by {error:+.1%}"


def _improve(watch: Watch) -> Iterator[str]:
    rig, client = watch.rig, Client(watch.rig, watch.app)

    def label(key: str, value: str | None) -> None:
        rig.cluster.api.patch("Namespace", "shop", {"metadata": {"labels": {key: value}}})

    def managed() -> float:
        return sum(watch.metric("services_managed", routing=each) for each in ("local", "zone"))

    before = watch.burst(client, _SECONDS)
    with client.calling():
        label(ROUTING_KEY, "enabled")
        wait_for(managed, "routing", interval=0.5)
        said = 1 - watch.command("plan")["after"]["delivered_zone"]
        label(OPT_IN, "enabled")
        moves = follow_moves(watch.url)
        # A late move would spoil the figures.
        label(OPT_IN, None)
        rig.settle()
    watch.burst(client)
    after = watch.burst(client, _SECONDS)
    modelled = 1 - watch.metric("delivered_traffic_ratio", scope="zone")

    print(f"\nBytes between zones\n{'':<8}{'agents':>10}{'router':>10}{'of all':>9}")
    for name, burst in (("before", before), ("after", after)):
        print(f"{name:<8}{burst.cross_zone:>10.0f}{burst.kernel:>10.0f}{_share(burst):>9.1%}")
        if abs(burst.cross_zone - burst.kernel) > TOLERANCE * burst.kernel:
            yield f"{name}: the agents and the router disagree"
    print(
        f"`kindred plan` said {said:.1%}, and the model of where the pods now are {modelled:.1%}; "
        f"{moves} moves; {len(client.failures)} of {client.sent} requests failed"
    )
    if _share(after) >= _share(before) or abs(_share(after) - said) > _PROMISE:
        yield "the bytes between zones did not fall as Kindred said"
    if client.failures:
        yield "requests failed while pods were moved"


def _share(burst: Burst) -> float:
    return burst.cross_zone / burst.total
