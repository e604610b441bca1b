"""counterpoint compile"""

import random
from typing import Any

import click

from counterpoint.cli.flags import flags_of, one_line_errors, settings_from, tuning_extra
from counterpoint.objectives.registry import Registry
from counterpoint.protocol.job import LEAST_FIDELITY, is_faithful
from counterpoint.settings import CompileSettings


@click.command("compile")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@flags_of(CompileSettings)
def compile_(names: tuple[str, ...], **flags: Any) -> None:
    """Fit objectives for the `compiled` rule, which runs one context however many a request weighs.

    With no name, it takes all. Give it the flags and the --cache-dir that the server has.
    """
    settings = settings_from(CompileSettings, flags)
    with one_line_errors():
        catalog = Registry(settings.objectives).catalog
        chosen = {name: catalog.objective(name) for name in names} or catalog.objectives  # before the model loads
        queries = _draw_queries(settings) if settings.queries else None
        from counterpoint.llm import model_to_compile_on

        llm = model_to_compile_on(settings)
        accepted = [report_fidelity(name, llm.compile(name, queries, settings.force)) for name in chosen]
    if not all(accepted):
        raise click.ClickException(f"A fit has to reach {LEAST_FIDELITY:.0%}. More --queries may bring it closer.")


def report_fidelity(name: str, fidelity: float) -> bool:
    is_accepted = is_faithful(fidelity)
    verdict = "compiled" if is_accepted else "rejected"
    click.echo(f"{name}: {verdict}, with {fidelity:.0%} of the exact rule's push on held-out queries")
    return is_accepted


def _draw_queries(settings: CompileSettings) -> list[Any]:
    with tuning_extra():
        from counterpoint.tuning.examples import distinct_queries, read_examples

    queries = distinct_queries(read_examples(str(settings.queries), settings.column))
    return random.Random(0).sample(queries, min(settings.count, len(queries)))
