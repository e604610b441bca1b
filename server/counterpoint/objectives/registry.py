"""The objectives on offer: the built-in ones, and an operator's folder on top."""

from pathlib import Path

from counterpoint.objectives.files import NAME, SUFFIXES, Objective, ObjectiveFileError, read_objective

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


class Registry:
    def __init__(self, folder: Path | None = None) -> None:
        paths = objective_paths(BUILT_IN) | (objective_paths(folder) if folder else {})
        self.objectives: dict[str, Objective] = {name: read_objective(paths[name]) for name in sorted(paths)}
