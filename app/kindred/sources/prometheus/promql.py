"""Pieces of PromQL. Every query is built from raw series, so none needs a recording rule."""

import json
import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from kindred.formats.text_file import quoted
from kindred.model.errors import InputError

# The label that tells apart the pieces of a `union`.
PART = "kindred_part"
# Holds two scrapes at any usual scrape interval.
LOOKBACK = 300.0
_SMOOTHING_STEPS = 6
# Only Istio's series have it, so it selects among those alone.
ISTIO_CLUSTER = "source_cluster"
# What tells apart copies of one series: the job that scraped it, and the server that stored it.
COPIES = (
    *("job", "service", "endpoint", "prometheus", "prometheus_replica", "prometheus_instance"),
    *("replica", "__replica__", "receive_replica", "ha_replica", "replica_id"),
)
# The `instance` without its port, since two jobs may scrape two ports of one proxy.
HOST = "kindred_host"


class Scope(Struct, frozen=True):
    """The label values that pick one cluster out of a Prometheus that holds several."""

    matchers: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Scope":
        """From `label=value,label=value`."""
        matchers = []
        for item in filter(None, map(str.strip, text.strip().strip("{}").split(","))):
            found = re.fullmatch(r"([a-zA-Z_][a-zA-Z0-9_]*)\s*=(?![~=])\s*(.+)", item)
            if not found:
                raise InputError(f"--prometheus-match: expected label=value, not {quoted(item)}")
            value = json.dumps(found[2].strip("\"'"), ensure_ascii=False)
            matchers.append(f"{found[1]}={value}")
        return cls(tuple(matchers))

    def selects(self, label: str) -> bool:
        return any(one.startswith(f"{label}=") for one in self.matchers)

    def among(self, label: str, values: Collection[str]) -> "Scope":
        return Scope((*self.matchers, f"{label}=~{_any_of(values)}"))

    def outside(self, label: str, values: Collection[str]) -> "Scope":
        return Scope((*self.matchers, f"{label}!~{_any_of(values)}"))

    def series(self, metric: str, *matchers: str) -> str:
        istio = metric.startswith("istio_")
        own = (one for one in self.matchers if istio or not one.startswith(f"{ISTIO_CLUSTER}="))
        return f"{metric}{{{','.join((*matchers, *own))}}}"

    def rate(self, metric: str, *matchers: str, over: float) -> str:
        return f"rate({self.series(metric, *matchers)}[{duration(over)}])"

    def latest_rate(self, metric: str, *matchers: str) -> str:
        """Between the last two scrapes. `rate` understates a series younger than its range,
        and would show a new node's idle time as busy."""
        return f"irate({self.series(metric, *matchers)}[{duration(LOOKBACK)}])"


def _any_of(values: Collection[str]) -> str:
    pattern = "|".join(re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", one) for one in sorted(values))
    return json.dumps(pattern, ensure_ascii=False)


def duration(seconds: float) -> str:
    return f"{int(seconds)}s" if seconds == int(seconds) else f"{round(seconds * 1000)}ms"


def by(operator: str, labels: Sequence[str], expression: str) -> str:
    return f"{operator} by ({','.join(labels)}) ({expression})"


def with_host(expression: str) -> str:
    return f'label_replace({expression},"{HOST}","$1","instance","(.*?)(:[0-9]+)?")'


def sum_once(labels: Sequence[str], expression: str) -> str:
    """The sum by `labels`, in which each target counts once: by the largest of its copies.

    Shards and jobs that scrape different targets still add up.
    """
    target = (*labels, PART, HOST)
    copies = by("sum", (*target, *COPIES), with_host(expression))
    return by("sum", labels, by("max", target, copies))


def union(**parts: str) -> str:
    """Several results in one, each marked with its name in the label PART."""
    return " or ".join(
        f'label_replace({expression},"{PART}","{name}","{PART}",".*")'
        for name, expression in parts.items()
    )


def smoothed(expression: str, window: float) -> str:
    """The mean over the window; for a series too young to have one, its present value."""
    steps = f"{duration(window)}:{duration(window / _SMOOTHING_STEPS)}"
    return f"(avg_over_time(({expression})[{steps}]) or ({expression}))"
