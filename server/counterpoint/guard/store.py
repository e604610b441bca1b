"""Keeps a probe for later starts. It is derived data: one that is missing or damaged is learned again."""

import hashlib
import json
import logging
from pathlib import Path

from counterpoint.guard import examples, probe
from counterpoint.guard.probe import Probe
from counterpoint.system.files import write_atomically

logger = logging.getLogger(__name__)


def path_for(folder: Path, *model_facts: object) -> Path:
    """The name covers the model, the examples and the code that learns from them."""
    digest = hashlib.sha256(repr(model_facts).encode())
    for source in (examples.EXAMPLES_FILE, examples.__file__, probe.__file__):
        digest.update(Path(source).read_bytes())
    return folder / f"guard-{digest.hexdigest()[:32]}.json"


def load(path: Path) -> Probe | None:
    try:
        return Probe(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def save(path: Path, learned: Probe) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(learned._asdict()).encode())
    except OSError as error:
        logger.warning("the guard will have to learn again at the next start", extra={"fields": {"cause": str(error)}})
