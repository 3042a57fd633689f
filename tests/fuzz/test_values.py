"""Quantities, dependency lists, and what Redis holds."""

import json
import math
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from kindred.sandbox import objects
from kindred.scheduler.replication import parts as shared_parts
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.sources.kubernetes.decode.declarations import DEPENDS_ON, MAX_WEIGHT, declared
from kindred.sources.kubernetes.decode.quantity import thousandths
from kindred.sources.prometheus.learned import Learned
from kindred.store.formats import seal, unseal
from kindred.store.interface import Unusable
from kindred_cache import _format
from tests.fuzz.support import edited, edits, examples, garbled
from tests.scheduler.rig import NODES, Rig, pod
from tests.store.test_replication import STORED

SUFFIXES = ["", "n", "u", "m", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "E-2"]
PARTS = {name: json.loads(unseal(value)) for name, value in STORED.items()}
WEIGHTS = st.dictionaries(st.sampled_from(["a", "b-1", "shop/c"]), st.floats(0, MAX_WEIGHT))


@examples(100)
@given(st.decimals(0, 10**6, places=4), st.sampled_from(SUFFIXES))
def test_quantities_agree_with_the_official_client(number, suffix):
    text = f"{number}{suffix}"
    assert thousandths(text) == math.ceil(parse_quantity(text) * 1000)


@examples(60)
@given(WEIGHTS, st.sampled_from([",", " , ", "\n", ",\r\n"]))
def test_a_dependency_list_is_read_back(weights, separator):
    found = declared({}, {DEPENDS_ON: separator.join(f"{k}={w}" for k, w in weights.items())})
    assert {one.name: one.weight for one in found.dependencies} == weights
    assert not found.mistakes


@examples(40)
@given(garbled("cart=3, shop/db = 0.5,\nmail"))
def test_a_garbled_dependency_list_gives_weights_and_printable_notices(text):
    rig = Rig()
    rig.load(objects.deployment("cart"), objects.deployment("web", annotations={DEPENDS_ON: text}))
    graph = rig.state.index.graph
    assert all(0 <= edge.weight <= MAX_WEIGHT for edge in graph.edges)
    assert all(notice.message.isprintable() for notice in graph.notices)


def taken(part, changes):
    """The checksum is right, as it would be for a value that another release wrote."""
    with suppress(Unusable):
        part.take(json.dumps(edited(PARTS[part.name], changes)).encode())
    return part.current()


@examples(20)
@given(edits(PARTS["plan"]), edits(PARTS["decisions"]), edits(PARTS["cooldowns"]))
def test_pods_are_placed_whatever_was_shared(plan, decisions, cooldowns):
    rig = Rig()
    rig.load(objects.deployment("web", replicas=3), web := pod("web-1"))
    for part, changes in (
        (shared_parts.PlanPart(rig.plans, asked=bool), plan),
        (shared_parts.DecisionsPart(rig.decisions, "kindred"), decisions),
        (shared_parts.CooldownsPart(Cooldowns()), cooldowns),
    ):
        part.take(part.encode(taken(part, changes)))
    assert rig.choose(web).decision.node in NODES
    assert rig.metric("errors_total", part="planner") == 0


@examples(150)
@given(edits(PARTS["learned"]))
@example([(("traffic", "istio", "at"), (2**63,))])
@example([(("traffic", "istio", "traces", 0, 4), (-1,))])
@example([(("usage", "default/web", "per_pod", "cpu"), (1e308,))])
def test_what_was_learned_is_sound_or_ignored(changes):
    class Collector:
        learned = Learned()

    learned = taken(shared_parts.LearnedPart(Collector()), changes)
    amounts = [n for use in learned.usage.values() for n in use.per_pod.values()]
    for history in learned.traffic.values():
        later = history.after({("default/web", "default/cart"): 1.0}, 9100.0)
        amounts += [n for one in (*history.traces, *later.traces) for n in (one.level, one.mean)]
        assert history.at <= 1e11
    assert all(0 <= amount < 1e30 for amount in amounts)


def flipped(draw, data):
    at = draw(st.integers(0, len(data) - 1))
    return data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]


@examples(100)
@given(st.data())
def test_a_damaged_shared_value_is_never_read_as_another(data):
    with suppress(Unusable):
        assert unseal(flipped(data.draw, seal(b'{"a":1}'))) == b'{"a":1}'


@examples(150)
@given(st.data(), st.integers(0, 2))
def test_a_damaged_cache_entry_is_never_read_as_another(data, element):
    text = json.dumps(list(range(300))).encode()
    parent, base = _format.pack_base(_format.Entry(b"a" * 8, _format.JSON, text))
    entry, link = _format.pack_link(_format.Entry(b"b" * 8, _format.JSON, text + b" "), parent)
    stored = [_format.pack_head(entry), base, link]
    assert _format.unpack(stored[0], stored[1:]) == entry
    stored[element] = flipped(data.draw, stored[element])
    with suppress(_format.CorruptError):
        assert _format.unpack(stored[0], stored[1:])[:3] == entry[:3]
