"""The two applications."""

from kindred.sandbox import demo, objects
from kindred.sandbox.client import Object, key_of
from testing.wire.app import App

DEPENDS_ON = "kindred/depends-on"
# The shop's declared rates stand for this many pages a second, of which a part is run.
_SHOP_PAGES, _SHOP_PART = 300, 0.1


def nodes() -> list[Object]:
    return [item for item in demo.manifests("") if item["kind"] == "Node"]


def shop(*, declared: bool = True) -> App:
    items = [item for item in demo.manifests("") if item["kind"] != "Node"]
    calls = {}
    for item in items:
        if rates := item["metadata"].get("annotations", {}).get(DEPENDS_ON):
            for name, rate in (entry.split("=") for entry in rates.split(", ")):
                calls[key_of(item), f"shop/{name}"] = float(rate) * _SHOP_PART
            if not declared:
                del item["metadata"]["annotations"][DEPENDS_ON]
    return App("shop", items, "shop/storefront", _SHOP_PAGES * _SHOP_PART, calls)


def booking() -> App:
    """The rate gives about the published 68.8 kB/s."""
    caller, callee, rate = "travel/booking", "travel/payment", 32
    items = [
        objects.namespace("travel"),
        objects.deployment(caller, labels={DEPENDS_ON: "payment"}),
        objects.service(caller),
        objects.deployment(callee),
        objects.service(callee),
    ]
    return App("booking", items, caller, rate, {(caller, callee): rate})
