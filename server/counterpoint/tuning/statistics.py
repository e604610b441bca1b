"""Intervals and correlations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats


class Gain(NamedTuple):
    """A mean difference on the same queries, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3g} ({self.low:+.3g} to {self.high:+.3g})"


def paired_gain(scores: Sequence[float], baseline: Sequence[float]) -> Gain:
    differences = np.subtract(scores, baseline)
    interval = stats.bootstrap([differences], np.mean, method="percentile", rng=0).confidence_interval
    return Gain(float(differences.mean()), float(interval.low), float(interval.high))


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's; 0 if either side is constant."""
    return float(stats.spearmanr(first, second).statistic) if min(len(set(first)), len(set(second))) > 1 else 0.0
