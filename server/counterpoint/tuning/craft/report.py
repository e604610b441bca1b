"""A crafting run as one self-contained page."""

from pathlib import Path

from matplotlib.figure import Figure

from counterpoint.tuning.craft.crafter import Outcome
from counterpoint.tuning.craft.pools import Round
from counterpoint.tuning.html_report import write_page

_BEST, _WORST, _NEUTRAL = "#1b6ca8", "#c8553d", "#444444"


def write_report(path: Path, name: str, outcome: Outcome, facts: dict[str, str]) -> None:
    plot = _plot(outcome.rounds) if outcome.rounds else None
    write_page(path, "craft_report.html", name=name, outcome=outcome, facts=facts, plot=plot)


def _plot(rounds: list[Round]) -> Figure:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    reward, length, correlation = panels = figure.subplots(1, 3)
    best_reward, worst_reward, best_length, worst_length, correlations = zip(*rounds, strict=True)
    for axes, best, worst in [(reward, best_reward, worst_reward), (length, best_length, worst_length)]:
        axes.plot(best, "o-", color=_BEST, label="best reply")
        axes.plot(worst, "s--", color=_WORST, label="worst reply")
    correlation.plot(correlations, "o-", color=_NEUTRAL)
    correlation.axhline(0, color="#cccccc", zorder=0)
    correlation.set_ylim(-1.05, 1.05)
    length.set_ylim(0, 1.15 * max(*best_length, *worst_length))
    length.legend(frameon=False, loc="lower right")
    for axes, title in zip(panels, ["Reward", "Length, words", "Rank correlation of the two"], strict=True):
        axes.set(title=title, xlabel="round", xticks=range(len(rounds)))
        axes.spines[["top", "right"]].set_visible(False)
    return figure
