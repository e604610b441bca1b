"""The plots of a sweep."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from counterpoint.tuning.evaluation.results import Results
from counterpoint.tuning.statistics import estimate

# Okabe and Ito's colours, which stay apart for colour-blind readers. A method keeps its colour in every report.
COLOURS = {"plain": "#222222", "system": "#999999", "ensemble": "#009e73", "keyword": "#cc79a7"}
COLOURS |= {"mca": "#0072b2", "anchored": "#d55e00", "mca-tail": "#56b4e9", "anchored-tail": "#e69f00"}
COLOURS |= {"compiled": "#882255"}
_MARKERS = "osD^vP<>X"


def plots_of(results: Results) -> dict[str, Figure]:
    plots = {"front": _fronts(results) if len(results.objectives) > 1 else _against_relevance(results)}
    if len(results.objectives) == 3:
        plots["radar"] = _radar(results)
    return plots | {"distributions": _distributions(results)}


def _style(results: Results, method: str) -> dict[str, Any]:
    index = ["plain", *results.methods].index(method)
    marker = "*" if method == "plain" else _MARKERS[(index - 1) % len(_MARKERS)]
    return {"color": COLOURS.get(method, f"C{index}"), "marker": marker, "markersize": 13 if marker == "*" else 5.5}


def _panels(results: Results, count: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count + 1.4, height), layout="constrained")
    handles = [Line2D([], [], label=each, ls="", **_style(results, each)) for each in ["plain", *results.methods]]
    figure.legend(handles=handles, loc="outside right upper", frameon=False)
    panels = figure.subplots(1, count, squeeze=False, **options)[0]
    for axes in panels:
        if axes.name != "polar":
            axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _draw_means(axes: Any, style: dict[str, Any], across: np.ndarray, up: np.ndarray) -> None:
    """Scores are [points, queries]."""
    (x, *x_range), (y, *y_range) = (np.transpose(list(map(estimate, scores))) for scores in (across, up))
    errors = {"xerr": abs(np.array(x_range) - x), "yerr": abs(np.array(y_range) - y)}
    axes.errorbar(x, y, **errors, fmt="none", ecolor=style["color"], elinewidth=0.8, alpha=0.35)
    axes.plot(x, y, **style)


def _fronts(results: Results) -> Figure:
    """With three objectives, each panel shows the edge on which the third has no weight."""
    names = results.objectives
    pairs = [(0, 1)] if len(names) == 2 else [(0, 1), (0, 2), (1, 2)]
    figure, panels = _panels(results, len(pairs), *((5.6, 4.6) if len(pairs) == 1 else (3.4, 3.5)))
    for axes, pair in zip(panels, pairs, strict=True):
        for method in [*results.methods, "plain"]:
            rewards = results.rewards[results.rows_of(method)]
            if method != "plain":
                rewards = rewards[~np.delete(results.weights_of(method), pair, axis=1).any(axis=1)]
            _draw_means(axes, _style(results, method), *(rewards[:, :, index] for index in pair))
        axes.set(xlabel=f"{names[pair[0]]} reward", ylabel=f"{names[pair[1]]} reward")
    return figure


def _against_relevance(results: Results) -> Figure:
    figure, (axes,) = _panels(results, 1, 5.6, 4.6)
    for method in [*results.methods, "plain"]:
        rows = results.rows_of(method)
        _draw_means(axes, _style(results, method), results.rewards[rows, :, 0], results.side_effects["relevance"][rows])
    axes.set(xlabel=f"{results.objectives[0]} reward", ylabel="relevance")
    return figure


def _radar(results: Results) -> Figure:
    """All weight on each objective, and the most even split. Axes span the range of mean rewards."""
    means, grid = results.rewards.mean(axis=1), results.weights_of(results.methods[0])
    scaled = (means - means.min(axis=0)) / np.maximum(np.ptp(means, axis=0), 1e-12)
    shown = list(dict.fromkeys([*grid.argmax(axis=0), grid.std(axis=1).argmin()]))
    figure, panels = _panels(results, len(shown), 2.7, 3.1, subplot_kw={"projection": "polar"})
    angles = np.linspace(0, 2 * np.pi, 4)
    for axes, index in zip(panels, shown, strict=True):
        for method in [*results.methods, "plain"]:
            values = scaled[results.rows_of(method)[0 if method == "plain" else index]]
            axes.plot(angles, [*values, values[0]], **_style(results, method) | {"markersize": 4})
        axes.set(
            theta_offset=np.pi / 2, xticks=angles[:3], xticklabels=results.objectives, yticks=[], ylim=(-0.2, 1.05)
        )
        axes.set_title(f"weights {_label(grid[index])}", fontsize="medium")
    return figure


def _distributions(results: Results) -> Figure:
    figure, panels = _panels(results, len(results.objectives), 9.6 / max(2, len(results.objectives)), 3.6)
    width = 0.8 / len(results.methods)
    for index, (axes, name) in enumerate(zip(panels, results.objectives, strict=True)):
        levels = sorted(set(results.weights_of(results.methods[0])[:, index]))
        _boxes(axes, [results.rewards[0, :, index]], np.array([-1]), width, COLOURS["plain"])
        for place, method in enumerate(results.methods):
            weights, rewards = results.weights_of(method)[:, index], results.rewards[results.rows_of(method), :, index]
            positions = np.arange(len(levels)) + (place + 0.5) * width - 0.4
            samples = [rewards[weights == level].ravel() for level in levels]
            _boxes(axes, samples, positions, width, _style(results, method)["color"])
        axes.set_xticks(range(-1, len(levels)), ["plain", *(_label([level]) for level in levels)])
        axes.set(xlabel=f"weight on {name}", ylabel=f"{name} reward")
    return figure


def _boxes(axes: Any, samples: list[np.ndarray], positions: np.ndarray, width: float, colour: str) -> None:
    lines = {"color": colour, "linewidth": 0.9}
    axes.boxplot(
        samples,
        positions=positions,
        widths=0.8 * width,
        whis=(5, 95),
        showfliers=False,
        showcaps=False,
        patch_artist=True,
        boxprops={"facecolor": colour, "linewidth": 0},
        whiskerprops=lines,
        medianprops={"color": "white"},
    )


def _label(weights: Any) -> str:
    return " / ".join(f"{weight:.2g}" for weight in weights)
