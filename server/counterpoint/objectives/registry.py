"""The objectives on offer: the built-in ones, and an operator's folder on top."""

import logging
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import PRESETS_STEM, Objective, ObjectiveFileError, objective_paths, read_objective
from counterpoint.objectives.preference import parse_weights
from counterpoint.objectives.presets import BUILT_IN_PRESETS, read_presets

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the prompts inside the package; a checkout has them at its root.
BUILT_IN = _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parents[1] / "prompts"


@dataclass(frozen=True)
class Catalog:
    """What is on offer at one moment."""

    objectives: dict[str, Objective]
    presets: dict[str, dict[str, float]]

    def objective(self, name: str) -> Objective:
        if name not in self.objectives:
            known = ", ".join(self.objectives)
            raise RequestError(f"There is no objective {quoted(name)}. The objectives are: {known}.")
        return self.objectives[name]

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
        """Raises if any file is broken."""
        self.folder = folder
        self.built_in = {name: read_objective(path) for name, path in objective_paths(BUILT_IN).items()}
        self.own: dict[str, Objective] = {}
        self.catalog = Catalog(self.built_in, BUILT_IN_PRESETS)
        self.problems: list[str] = []
        self._stamp: object = None
        self._lock = threading.Lock()
        if problems := self._load(lambda _name, _objective: None, ()):
            raise ObjectiveFileError("\n".join(problems))

    def reload(self, check: Callable[[str, Objective], None], needed: Collection[str]) -> int:
        """Take up the folder's changes, and return the number of new problems.

        A file that is broken, fails `check`, or is `needed` and gone keeps its last good version.
        """
        with self._lock:
            problems = self._load(check, needed)
            new = [problem for problem in problems if problem not in self.problems]
            self.problems = problems
        for problem in new:
            logger.error("kept the last good version of an objective file", extra={"fields": {"problem": problem}})
        return len(new)

    def _load(self, check: Callable[[str, Objective], None], needed: Collection[str]) -> list[str]:
        if self.folder is None:
            return []
        try:
            paths = objective_paths(self.folder)
        except ObjectiveFileError as error:
            self._stamp = None
            return [str(error)]
        stamp = [(path, _stamp(path)) for path in paths.values()]
        if stamp == self._stamp:
            return self.problems
        presets_path = paths.pop(PRESETS_STEM, None)

        own = {name: objective for name, objective in self.own.items() if name in paths or name in needed}
        problems = [
            f"{self.folder}: '{name}' is gone, but the server's settings need it" for name in own.keys() - paths
        ]
        for name, path in paths.items():
            try:
                if (objective := read_objective(path)) != own.get(name):
                    check(name, objective)
                    own[name] = objective
            except (ObjectiveFileError, RequestError) as error:
                problems.append(str(error) if isinstance(error, ObjectiveFileError) else f"{path}: {error}")
        objectives, presets = dict(sorted((self.built_in | own).items())), self.catalog.presets
        try:
            presets = BUILT_IN_PRESETS | (read_presets(presets_path, objectives) if presets_path else {})
        except ObjectiveFileError as error:
            problems.append(str(error))
        self.own, self.catalog, self._stamp = own, Catalog(objectives, presets), stamp
        return problems


def _stamp(path: Path) -> object:
    """It follows links, so it sees Kubernetes swap the folder that a ConfigMap's links lead into."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
