"""The objectives on offer: the built-in ones, and an operator's folder on top."""

from dataclasses import dataclass
from pathlib import Path

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import NAME, SUFFIXES, Objective, ObjectiveFileError, read_objective
from counterpoint.objectives.preference import parse_weights
from counterpoint.objectives.presets import BUILT_IN_PRESETS, FILE_STEM, read_presets

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the prompts inside the package; a checkout has them at its root.
BUILT_IN = _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parents[1] / "prompts"


def objective_paths(folder: Path) -> dict[str, Path]:
    """Each objective's file by name. Hidden files, such as editors and Kubernetes leave, don't count."""
    if not folder.is_dir():
        raise ObjectiveFileError(f"{folder}: no such folder of objectives")
    paths: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() not in SUFFIXES or path.name.startswith("."):
            continue
        name = path.stem.lower()
        if not NAME.fullmatch(name):
            raise ObjectiveFileError(f"{path}: name it with up to 64 letters, digits, '-' and '_'")
        if name in paths:
            raise ObjectiveFileError(f"{path}: {paths[name].name} already defines '{name}'")
        paths[name] = path
    return paths


@dataclass(frozen=True)
class Catalog:
    """What is on offer at one moment. A request is prepared from a single catalog."""

    objectives: dict[str, Objective]
    presets: dict[str, dict[str, float]]

    def weights_named(self, text: str) -> dict[str, float]:
        """Read a preset's name, an objective's name, or `helpful=0.7,humor=0.3`."""
        if "=" in text:
            return parse_weights(text)
        if text not in self.presets and text not in self.objectives:
            choices = f"The presets are: {', '.join(self.presets)}. The objectives are: {', '.join(self.objectives)}."
            raise RequestError(f"There is no preset or objective {quoted(text)}. {choices}", "model")
        return self.presets.get(text, {text: 1.0})


class Registry:
    def __init__(self, folder: Path | None = None) -> None:
        paths = objective_paths(BUILT_IN) | (objective_paths(folder) if folder else {})
        presets_path = paths.pop(FILE_STEM, None)
        objectives = {name: read_objective(paths[name]) for name in sorted(paths)}
        self.catalog = Catalog(
            objectives, BUILT_IN_PRESETS | (read_presets(presets_path, objectives) if presets_path else {})
        )
