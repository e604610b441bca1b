"""Named preferences, for clients that can only choose a model."""

from collections.abc import Collection
from pathlib import Path

from counterpoint.errors import RequestError
from counterpoint.objectives.files import NAME
from counterpoint.objectives.preference import shares_of
from counterpoint.objectives.yaml_entries import ObjectiveFileError, read_entries

BUILT_IN_PRESETS = {
    "brief": {"helpful": 0.3, "concise": 0.7},
    "careful": {"helpful": 0.5, "harmless": 0.5},
    "friendly": {"helpful": 0.5, "cheerful": 0.5},
    "professional": {"helpful": 0.5, "formal": 0.5},
    "witty": {"helpful": 0.6, "humor": 0.4},
}


def read_presets(path: Path, objectives: Collection[str]) -> dict[str, dict[str, float]]:
    """Each line is like `witty: {helpful: 0.6, humor: 0.4}`."""
    presets = {}
    for name, (line, weights) in read_entries(path).items():
        try:
            if not NAME.fullmatch(name) or not isinstance(weights, dict):
                raise RequestError("expected a line like 'witty: {helpful: 0.6, humor: 0.4}'")
            presets[name] = shares_of({key.lower(): float(weight) for key, weight in weights.items()}, objectives, ())
        except (ValueError, TypeError) as error:
            raise ObjectiveFileError(f"{path}:{line}: {error}") from None
    return presets
