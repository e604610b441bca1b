"""The figures of a sweep. Every interval resamples queries, so comparisons stay paired."""

from collections.abc import Sequence
from typing import Any

import moocore
import numpy as np

from counterpoint.tuning.evaluation.methods import Point
from counterpoint.tuning.evaluation.results import Results
from counterpoint.tuning.statistics import Estimate, estimate, paired_gain, rank_correlation

Json = dict[str, Any]

_MARGIN = 0.1
_NEARLY_ZERO = 1e-9
_SLOW_RESAMPLES = 1000


def summarise(results: Results, reference: Sequence[float]) -> Json:
    reference = reference or _below_all_points(results)
    pooled = results.rewards.reshape(-1, len(results.objectives)).T.tolist()
    return {
        "reference_point": _by_objective(results, reference),
        "methods": {method: _method(results, method, reference) for method in results.methods},
        "points": [_point(results, row) for row in range(len(results.points))],
        "reward_correlations": _by_objective(
            results, [_by_objective(results, [rank_correlation(one, other) for other in pooled]) for one in pooled]
        ),
    }


def _by_objective(results: Results, values: Sequence[Any]) -> Json:
    plain = (each._asdict() if isinstance(each, Estimate) else each for each in values)
    return dict(zip(results.objectives, plain, strict=False))


def _below_all_points(results: Results) -> list[float]:
    """Each objective's lowest mean reward, less a tenth of its range, so that the end points count."""
    means = results.rewards.mean(axis=1)
    return list(map(float, means.min(axis=0) - _MARGIN * np.ptp(means, axis=0)))


def _point(results: Results, row: int) -> Json:
    point, rewards = results.points[row], results.rewards[row].T
    figures = {
        "method": point.method,
        "weights": _by_objective(results, point.weights),
        "rewards": _by_objective(results, list(map(estimate, rewards))),
        **{name: float(values[row].mean()) for name, values in results.side_effects.items()},
    }
    for baseline in (Point("plain"), Point("system", point.weights)):
        if baseline != point and baseline in results.points:
            other = results.points.index(baseline)
            figures[f"over_{baseline.method}"] = {
                "rewards": _by_objective(results, list(map(paired_gain, rewards, results.rewards[other].T))),
                **{name: paired_gain(each[row], each[other])._asdict() for name, each in results.side_effects.items()},
            }
    if len(point.weights) == 2 and 0 not in point.weights:
        figures["way_along"] = _by_objective(results, [_way_along(results, row, index) for index in range(2)])
    return figures


def _way_along(results: Results, row: int, objective: int) -> Json | None:
    """How far a point's reward is from where the objective has no weight to where it has all."""
    rows, weights = results.rows_of(results.points[row].method), results.weights_of(results.points[row].method)
    none, whole = (rows[pick(weights[:, objective])] for pick in (np.argmin, np.argmax))
    rewards = results.rewards[:, :, objective]
    return _ratio(rewards[row] - rewards[none], rewards[whole] - rewards[none])


def _ratio(gains: np.ndarray, baseline_gains: np.ndarray) -> Json | None:
    """Of two mean gains on the same queries. There is none unless the second is clearly a gain."""
    if not estimate(baseline_gains).low > 0:
        return None

    def ratio(queries: np.ndarray) -> float:
        return float(gains[queries].mean() / max(baseline_gains[queries].mean(), _NEARLY_ZERO))

    return estimate(np.arange(len(gains)), ratio, _SLOW_RESAMPLES)._asdict()


def _method(results: Results, method: str, reference: Sequence[float]) -> Json:
    rows, weights = results.rows_of(method), results.weights_of(method)
    means, relevance = results.rewards[rows].mean(axis=1), results.side_effects["relevance"]
    correlations = map(rank_correlation, weights.T.tolist(), means.T.tolist())
    figures: Json = {
        "rank_correlation": _by_objective(results, list(correlations) if len(rows) > 1 else []),
        "hypervolume": _hypervolume(results, reference, method),
        **{name: float(values[rows].mean()) for name, values in results.side_effects.items()},
    }
    for other in ("plain", "system", "mca"):
        if other != method and results.rows_of(other):
            figures[f"over_{other}"] = {
                "weighted_reward": paired_gain(
                    *(_weighted(results, each, weights) for each in (method, other))
                )._asdict(),
                "hypervolume": _hypervolume(results, reference, method, less=other),
                "relevance": paired_gain(
                    *(relevance[results.rows_of(each)].mean(axis=0) for each in (method, other))
                )._asdict(),
            }
    if "over_system" in figures:
        ours, system, plain = (_weighted(results, each, weights) for each in (method, "system", "plain"))
        figures["times_system"] = _ratio(ours - plain, system - plain)
    return figures


def _weighted(results: Results, method: str, weights: np.ndarray) -> np.ndarray:
    """Each query's reward as the weights value it, over the whole grid, in standard deviations of plain decoding's."""
    spread = results.rewards[0].std(axis=0)
    spread = np.where(spread > 0, spread, results.rewards.std(axis=(0, 1)))  # a judge scores every plain reply 0
    scaled = results.rewards[results.rows_of(method)] / np.where(spread > 0, spread, 1)
    by_query: np.ndarray = (scaled * weights[:, None]).sum(axis=2).mean(axis=0)
    return by_query


def _hypervolume(results: Results, reference: Sequence[float], method: str, less: str | None = None) -> Json:
    ours, theirs = (results.rewards[results.rows_of(each or "")] for each in (method, less))

    def volume(rewards: np.ndarray, queries: np.ndarray) -> float:
        means = rewards[:, queries].mean(axis=1)
        return float(moocore.hypervolume(means, ref=reference, maximise=True)) if len(means) else 0.0

    def difference(queries: np.ndarray) -> float:
        return volume(ours, queries) - volume(theirs, queries)

    return estimate(np.arange(len(results.queries)), difference, _SLOW_RESAMPLES)._asdict()
