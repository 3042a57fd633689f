"""Summaries of iterations, and tests between strategies.

Every array here is by strategy, then iteration, then measure.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from kindred.placement.node_table import Floats
from kindred.simulator.results import Comparison, Summary

SIGNIFICANT = 0.05

_BINS = 16


def bins_of(values: Floats) -> Floats:
    """Edges for one measure, shared by the strategies. A count's bins hold whole numbers."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return np.array([low, high])
    if high > 1 and not (values % 1).any():
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(np.ceil((high - low + 1) / width) + 1) * float(width) + float(low - 0.5)
    return np.linspace(low, high, _BINS + 1)


def summarise(values: Floats, bins: Sequence[Floats]) -> list[Summary]:
    """One strategy's iterations, with a summary for each measure."""
    from scipy.special import stdtrit

    count, means = len(values), values.mean(axis=0)
    several = count > 1
    stdevs = values.std(axis=0, ddof=int(several))
    margins = stdevs * stdtrit(max(count - 1, 1), 0.975) / np.sqrt(count)
    table = np.vstack(
        (
            means,
            stdevs,
            means - margins,
            means + margins,
            np.percentile(values, (0, 5, 50, 95, 100), 0),
        )
    )
    return [
        Summary(
            mean=mean,
            stdev=stdev if several else None,
            ci_low=low if several else None,
            ci_high=high if several else None,
            min=least,
            p5=p5,
            p50=p50,
            p95=p95,
            max=most,
            histogram=np.histogram(column, edges)[0].tolist(),
        )
        for (mean, stdev, low, high, least, p5, p50, p95, most), column, edges in zip(
            table.T.round(6).tolist(), values.T, bins, strict=True
        )
    ]


def compare(values: Floats, names: Sequence[str], measures: Sequence[str]) -> list[Comparison]:
    pairs, count = list(combinations(range(len(names)), 2)), values.shape[1]
    if not pairs or count < 2:
        return []
    from scipy.stats import mannwhitneyu

    with np.errstate(all="ignore"):
        # The exact method cannot handle ties, and counts are full of them.
        tests = [mannwhitneyu(values[a], values[b], method="asymptotic") for a, b in pairs]
    chances = np.nan_to_num([test.pvalue for test in tests], nan=1.0)
    paired = np.array([_paired(values[a] - values[b]) for a, b in pairs])
    found = []
    for m, measure in enumerate(measures):
        differences, margins, paired_chances = paired[..., m].T
        by_rank, by_mean = holm(chances[:, m]), holm(paired_chances)
        found += [
            Comparison(
                measure=measure,
                a=names[a],
                b=names[b],
                u=float(tests[i].statistic[m]),
                a_above_b=round(float(tests[i].statistic[m]) / count**2, 6),
                p=float(f"{chances[i, m]:.6g}"),
                p_adjusted=float(f"{by_rank[i]:.6g}"),
                difference=round(float(differences[i]), 6),
                difference_margin=round(float(margins[i]), 6),
                p_paired=float(f"{by_mean[i]:.6g}"),
                differs=bool(by_mean[i] < SIGNIFICANT),
            )
            for i, (a, b) in enumerate(pairs)
        ]
    return found


def _paired(differences: Floats) -> tuple[Floats, Floats, Floats]:
    """For each measure: the mean difference, its margin, and the paired t-test's p."""
    from scipy.special import stdtr, stdtrit

    count, means = len(differences), differences.mean(axis=0)
    errors = differences.std(axis=0, ddof=1) / np.sqrt(count)
    with np.errstate(all="ignore"):
        chances = np.nan_to_num(2 * stdtr(count - 1, -np.abs(means / errors)), nan=1.0)
        # Equal differences would make two iterations look certain. Tossed coins all fall the
        # same way this often, so no fair test can be surer.
        floor = 2.0 ** (1 - np.count_nonzero(differences, axis=0))
    return means, errors * stdtrit(count - 1, 0.975), np.maximum(chances, floor).clip(max=1)


def fewest_iterations(strategies: int) -> int:
    """With fewer, no difference can be significant."""
    pairs = max(math.comb(strategies, 2), 1)
    return math.floor(math.log2(pairs / SIGNIFICANT)) + 2


def least_share(hits: int, count: int) -> float:
    """The true share is at least this, with 95% confidence (Clopper-Pearson)."""
    from scipy.special import betaincinv

    return float(betaincinv(hits, count - hits + 1, SIGNIFICANT)) if hits else 0.0


def holm(chances: Floats) -> Floats:
    order = chances.argsort()
    adjusted = np.empty_like(chances)
    adjusted[order] = np.maximum.accumulate(chances[order] * np.arange(len(chances), 0, -1))
    return np.minimum(adjusted, 1.0)
