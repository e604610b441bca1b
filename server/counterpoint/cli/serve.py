"""counterpoint serve"""

from typing import Any

import click

from counterpoint.cli.flags import flags_of, one_line_errors, settings_from
from counterpoint.settings import ServerSettings


@click.command()
@flags_of(ServerSettings)
def serve(**flags: Any) -> None:
    """Serve a model over OpenAI's API.

    Each flag is also a variable: --api-key is COUNTERPOINT_API_KEY.
    """
    settings = settings_from(ServerSettings, flags)
    from counterpoint.api import server

    with one_line_errors():
        server.serve(settings)
