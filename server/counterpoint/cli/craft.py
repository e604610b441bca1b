"""counterpoint craft"""

from typing import Any

import click

from counterpoint.cli.compile import report_fidelity
from counterpoint.cli.flags import flags_of, one_line_errors, printable, settings_from, tuning_extra
from counterpoint.tuning.settings import CraftSettings


@click.command()
@click.argument("name")
@flags_of(CraftSettings)
def craft(name: str, **flags: Any) -> None:
    """Build an objective's prompt pair from a reward, from pairs of replies, or from a description.

    Run the same command again to resume after an interruption.
    """
    settings = settings_from(CraftSettings, flags)
    with tuning_extra():
        from counterpoint.tuning.craft.run import CraftRun

    with one_line_errors():
        run = CraftRun(name, settings)
        outcome = run.craft()
        click.echo(f"Gain in reward over plain decoding, with its 95% interval. The report: {run.report_path}")
        for number, trial in enumerate(outcome.candidates, 1):
            click.echo(f"  candidate {number}, {len(outcome.split.selection)} held-out queries: {trial.gain}")
        for label, trial in outcome.tests.items():
            click.echo(f"  {label}, {len(outcome.split.test)} other queries: {trial.gain}")
        if outcome.winner is None:
            raise click.ClickException(
                "No candidate beat plain decoding, so nothing was written. Try more --candidates or a stronger writer."
            )
        pair = outcome.winner.objective
        click.echo(printable(f"--- expert\n{pair.expert}\n--- adversary\n{pair.adversary}"))
        click.echo(f"Wrote {run.save(outcome, pair)}. A server with --objectives {settings.objectives} takes it up.")
        if settings.compile:
            report_fidelity(name, run.compile())
