"""The objectives on offer: the built-in ones, and an operator's folder on top."""

import logging
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives import store
from counterpoint.objectives.files import PRESETS_STEM, Listing, Objective, list_folder, read_objective
from counterpoint.objectives.preference import parse_weights
from counterpoint.objectives.presets import BUILT_IN_PRESETS, read_presets
from counterpoint.objectives.yaml_entries import ObjectiveFileError
from counterpoint.system.files import stamp_of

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
    """One change at a time. Readers take `catalog`, which is replaced whole."""

    def __init__(self, folder: Path | None = None, strict: bool = True) -> None:
        """With no last good version to keep, a broken file raises if `strict`. A stray one is only ever skipped."""
        self.folder = folder
        self.built_in = {name: read_objective(paths[0]) for name, paths in list_folder(BUILT_IN).paths.items()}
        self.own: dict[str, Objective] = {}
        self.catalog = Catalog(self.built_in, BUILT_IN_PRESETS)
        self.problems: list[str] = []
        self.problems_seen = 0
        self._check: Callable[[str, Objective], None] = lambda _name, _objective: None
        self._needed: Collection[str] = ()
        self._stamp: object = None
        self._lock = threading.RLock()
        if folder:
            listing = list_folder(folder)
            broken = self._load(listing)
            if not strict:
                self.problems = broken + listing.strays
            elif broken:
                raise ObjectiveFileError("\n".join(broken))
            else:
                self._report(listing.strays)

    def guard(self, check: Callable[[str, Objective], None], needed: Collection[str]) -> None:
        """From now on, refuse objectives for which `check` raises, and keep those that are `needed`."""
        self._check, self._needed = check, needed

    def reload(self) -> None:
        """Take up the folder's changes. A file that is broken, or is gone but needed, keeps its last good version."""
        if self.folder is None:
            return
        with self._lock:
            try:
                listing = list_folder(self.folder)
            except ObjectiveFileError as error:
                self._stamp = None
                self._report([str(error)])
                return
            stamp = [listing, [stamp_of(path) for paths in listing.paths.values() for path in paths]]
            if stamp != self._stamp:
                self._report(self._load(listing) + listing.strays)
                self._stamp = stamp

    def put(self, name: str, objective: Objective, overwrite: bool) -> bool:
        """Write an objective's file, and say whether the name is new."""
        self._check(name, objective)
        if self.folder is None:
            raise ObjectiveFileError("The server has no --objectives folder to keep it in.")
        with self._lock:
            self.reload()
            is_new = name not in self.catalog.objectives
            if not (is_new or overwrite):
                raise store.ObjectiveExistsError(f"'{name}' exists already.")
            store.save(self.folder, name, objective, overwrite)
            self._stamp = None  # a write can be quicker than the file system's clock
            self.reload()
        return is_new

    def remove(self, name: str) -> None:
        """Removing a file that overrides a built-in objective brings that back."""
        with self._lock:
            if self.folder is None or name not in list_folder(self.folder).paths or name == PRESETS_STEM:
                cause = "it is built in" if name in self.built_in else "there is no such file"
                raise RequestError(f"Cannot remove {quoted(name)}: {cause}.", "name")
            self.reload()
            if preset := self._preset_that_needs(name, self.catalog.presets):
                raise RequestError(f"Cannot remove '{name}': the preset '{preset}' weighs it.", "name")
            store.delete(self.folder, name)
            self.reload()

    def _load(self, listing: Listing) -> list[str]:
        """Returns the problems."""
        own, presets, problems = dict(self.own), self.catalog.presets, []
        for name in [each for each in listing.paths if each != PRESETS_STEM]:
            try:
                if (objective := read_objective(listing.path_of(name))) != own.get(name):
                    self._check(name, objective)
                    own[name] = objective
            except ObjectiveFileError as error:
                problems.append(str(error))
            except RequestError as error:
                problems.append(f"{listing.path_of(name)}: {error}")
        try:
            has_presets, names = PRESETS_STEM in listing.paths, self.built_in | own
            presets = BUILT_IN_PRESETS | (read_presets(listing.path_of(PRESETS_STEM), names) if has_presets else {})
        except ObjectiveFileError as error:
            problems.append(str(error))

        for name in sorted(own.keys() - listing.paths.keys()):
            if name in self._needed:
                problems.append(f"{self.folder}: '{name}' is gone, but the server's settings need it")
            elif preset := self._preset_that_needs(name, presets):
                problems.append(f"{self.folder}: '{name}' is gone, but the preset '{preset}' needs it")
            else:
                del own[name]
        self.own, self.catalog = own, Catalog(dict(sorted((self.built_in | own).items())), presets)
        return problems

    def _preset_that_needs(self, name: str, presets: dict[str, dict[str, float]]) -> str | None:
        weighing = (preset for preset, weights in presets.items() if name in weights)
        return None if name in self.built_in else next(weighing, None)

    def _report(self, problems: list[str]) -> None:
        for problem in problems:
            if problem not in self.problems:
                self.problems_seen += 1
                logger.error("An objective file was not taken up: %s", problem)
        self.problems = problems
