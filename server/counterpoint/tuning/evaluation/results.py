"""A finished sweep: every point's replies to the same queries, and their scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoint.tuning.evaluation.methods import Point
from counterpoint.tuning.examples import Conversation


@dataclass
class Results:
    objectives: list[str]
    points: list[Point]  # plain decoding first
    queries: list[Conversation]
    replies: list[list[str]]  # [points][queries]
    rewards: np.ndarray  # [points, queries, objectives]
    side_effects: dict[str, np.ndarray]  # each [points, queries]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(point.method for point in self.points[1:]))

    def rows_of(self, method: str) -> list[int]:
        return [row for row, point in enumerate(self.points) if point.method == method]

    def weights_of(self, method: str) -> np.ndarray:
        """[its points, objectives]"""
        return np.array([point.weights for point in self.points if point.method == method])

    def generations(self) -> Iterator[dict[str, Any]]:
        for row, (method, weights) in enumerate(self.points):
            for column, query in enumerate(self.queries):
                yield {
                    "method": method,
                    "weights": dict(zip(self.objectives, weights, strict=False)),
                    "messages": query,
                    "reply": self.replies[row][column],
                    "rewards": dict(zip(self.objectives, self.rewards[row, column].tolist(), strict=True)),
                    **{name: values[row, column].item() for name, values in self.side_effects.items()},
                }
