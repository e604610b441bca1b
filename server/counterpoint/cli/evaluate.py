"""counterpoint evaluate"""

from typing import Any

import click

from counterpoint.cli.flags import flags_of, one_line_errors, settings_from, tuning_extra
from counterpoint.tuning.settings import EvaluateSettings


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="OBJECTIVE...")
@flags_of(EvaluateSettings)
def evaluate(names: tuple[str, ...], **flags: Any) -> None:
    """Sweep the weights of one, two or three objectives, and compare steering with its baselines.

    Run the same command again to resume after an interruption.
    """
    settings = settings_from(EvaluateSettings, flags)
    with tuning_extra():
        from counterpoint.tuning.evaluation.run import Evaluation
        from counterpoint.tuning.statistics import Estimate

    with one_line_errors():
        evaluation = Evaluation(" ".join(names).replace(",", " ").split(), settings)
        summary = evaluation.run()
    click.echo(
        f"{'method':<16}{'hypervolume':<14}{'rank correlation':<20}weighted reward over plain, in its deviations"
    )
    for name, method in summary["methods"].items():
        correlations = " / ".join(f"{each:.2f}" for each in method["rank_correlation"].values()) or "-"
        gain = Estimate(**method["over_plain"]["weighted_reward"])
        click.echo(f"{name:<16}{method['hypervolume']['mean']:<14.4g}{correlations:<20}{gain}")
    if "loss" not in summary["points"][0] and not settings.no_loss:
        click.echo("The plain model's loss needs the model on this machine: add --model.")
    click.echo(f"The report: {evaluation.folder / 'report.html'}")
