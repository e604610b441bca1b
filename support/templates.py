"""Real chat templates, read from the installed trl package."""

from importlib.util import find_spec
from pathlib import Path

_FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
TEMPLATES = {path.stem: path.read_text() for path in sorted(_FOLDER.glob("*.jinja"))}
