"""Intervals and correlations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Estimate(NamedTuple):
    """A figure with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3g} ({self.low:+.3g} to {self.high:+.3g})"


def estimate(samples: ArrayLike, statistic: Callable[..., Any] = np.mean, resamples: int = 9999) -> Estimate:
    values = np.asarray(samples)
    interval = stats.bootstrap([values], statistic, n_resamples=resamples, method="percentile", rng=0)
    return Estimate(float(statistic(values)), *map(float, interval.confidence_interval))


def paired_gain(scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The mean difference on the same queries."""
    return estimate(np.subtract(scores, baseline, dtype=float))


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's; 0 if either side is constant."""
    return float(stats.spearmanr(first, second).statistic) if min(len(set(first)), len(set(second))) > 1 else 0.0
