"""The spread rule said plainly, and random clusters to try it on."""

from collections import Counter

from kindred.placement.spread import caps_for
from tests.builders import node


def random_nodes(rng):
    zones = "abcd"[: rng.randint(1, 4)]
    names = [f"{zone}{number}" for zone in zones for number in range(rng.randint(1, 6))]
    return {name: node(name, zone=name[0], cpu=64_000) for name in names}


def caps(nodes, size, share):
    """An explicit share's cap on a node may fall as the size grows. The earlier one then holds."""
    by_zone = tuple(Counter(one.zone for one in nodes.values()).values())
    sizes = range(max(size - 3, 1) if share else size, size + 1)
    most = max(caps_for(n, share, by_zone).node for n in sizes)
    return caps_for(size, share, by_zone)._replace(node=most)


def keeps(names, nodes, share=None):
    """Whether pods on these nodes keep the rule for their number."""
    most = caps(nodes, len(names), share)
    in_zones = Counter(nodes[name].zone for name in names)
    return max(Counter(names).values()) <= most.node and max(in_zones.values()) <= most.zone


def can_keep(names, nodes, size, share=None):
    """Whether so many of them do."""
    most, in_zones = caps(nodes, size, share), Counter()
    for name, count in Counter(names).items():
        in_zones[nodes[name].zone] += min(count, most.node)
    return sum(min(count, most.zone) for count in in_zones.values()) >= size


def nested_nodes(rng, nodes, size, share=None):
    """The nodes of pods that keep the rule after each one, and are mostly packed tightly."""
    names = []
    for _ in range(size):
        allowed = [name for name in sorted(nodes) if keeps([*names, name], nodes, share)]
        names.append(max(allowed, key=names.count) if rng.random() < 0.7 else rng.choice(allowed))
    return names
