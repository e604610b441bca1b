"""The `counterpoint` command. Subcommands import what they need when they run, so that --help is quick."""

import click

from counterpoint.cli.chat import chat
from counterpoint.cli.compile import compile_
from counterpoint.cli.craft import craft
from counterpoint.cli.evaluate import evaluate
from counterpoint.cli.objectives import objectives
from counterpoint.cli.serve import serve


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="counterpoint")
def main() -> None:
    """Chat models steered by each request's own balance of objectives."""


main.add_command(serve)
main.add_command(chat)
main.add_command(objectives)
main.add_command(compile_)
main.add_command(craft)
main.add_command(evaluate)
