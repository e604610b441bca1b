"""What `--response-template` names: a family's way of calling tools, or a file."""

import json
from pathlib import Path
from typing import NamedTuple

from counterpoint.errors import StartupError, first_line
from counterpoint.text.families import CALL_FAMILIES


class ResponseOption(NamedTuple):
    response_template: str | None = None
    call_family: str | None = None


def response_template_option(given: str | None) -> ResponseOption | None:
    if given is None:
        return None
    if given.lower() in CALL_FAMILIES:
        return ResponseOption(call_family=given.lower())
    try:
        return ResponseOption(response_template=json.dumps(json.loads(Path(given).read_bytes())))
    except (OSError, ValueError) as error:
        choices = f"Give a JSON file, or one of {', '.join(CALL_FAMILIES)}."
        raise StartupError(f"--response-template: cannot read '{given}': {first_line(error)}. {choices}") from None
