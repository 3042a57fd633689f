"""Results as lines of text."""

import statistics
from collections.abc import Sequence

from benchmarks.wire.trials import Result
from testing.wire.agreement import Agreement
from testing.wire.scaling import Outcome

HEADER = f"{'nodes':>32}{'model':>9}{'error':>8}{'zones':>9}{'model':>9}{'error':>8}"
LATENCY = f"{'p50':>7}{'p95':>7}"


def error(measured: float, predicted: float) -> float:
    return (predicted - measured) / max(measured, 1)


def line(name: str, results: Sequence[Result]) -> str:
    """Mean kB/s, the worst error of any placement, and milliseconds over all requests."""
    cells = ""
    for between in ("nodes", "zones"):
        measured = [getattr(result.measured.per_second, between) for result in results]
        models = [getattr(result.predicted, between) for result in results]
        cells += "".join(f"{statistics.mean(each) / 1000:>9.1f}" for each in (measured, models))
        cells += f"{max(map(error, measured, models), key=abs):>+8.1%}"
    latencies = [1000 * one for result in results for one in result.measured.latencies]
    cuts = statistics.quantiles(latencies, n=20)
    return f"{name:<23}{cells}{cuts[9]:>7.1f}{cuts[18]:>7.1f}"


def agreement_line(name: str, found: Agreement) -> str:
    cells = "".join(
        f"{each.measured:>9.0f}{each.model:>9.0f}{each.error:>+8.1%}"
        for each in (found.between_nodes, found.between_zones)
    )
    shares = " ".join(f"{each.measured:.1%}" for each in found.shares.values())
    worst = max((each.error for each in found.shares.values()), key=abs)
    return f"  {name:<21}{cells}  {shares}, at worst {worst:+.1%}"


def scaling_line(name: str, outcome: Outcome) -> str:
    values = " > ".join(value or "none" for value in outcome.distributions)
    failed = f"{len(outcome.failures)} of {outcome.requests} requests failed"
    return f"  {name:<21}{failed} ({outcome.calls} calls); {values}"
