"""Every method's speed beside the rival's, a system prompt on llama.cpp, and the plot of gain against speed."""

import json
import statistics
from dataclasses import replace

from matplotlib.figure import Figure

from bench.report import ratios, spread, table
from bench.throughput import wait_for_quiet
from bench.workload import Task, tokens_per_second
from counterpoint.objectives.registry import Registry
from counterpoint.protocol.job import DEFAULT_ALPHA
from counterpoint.tuning.evaluation.methods import Methods, Point
from counterpoint.tuning.evaluation.plots import COLOURS
from counterpoint.tuning.html_report import as_svg

_RIVAL = "system, on llama.cpp"


def measure(ours, rivals, questions, options, targets):
    """Of the `rivals`, one for each weight format, the faster counts."""
    summary = json.loads(options.gains.read_text()) if options.gains else None
    names = list(summary["setup"]["objectives"]) if summary else ["formal", "simple"]
    methods = list(summary["methods"]) if summary else ["system", "anchored", "compiled"]
    builder = Methods({name: Registry().catalog.objective(name) for name in names}, {}, DEFAULT_ALPHA)

    def by_method(method, task):
        body = builder.body(Point(method, (1 / len(names),) * len(names)), task.messages)
        return replace(task, preference=None, fields=body)

    def fresh_tasks(clients, tokens=options.tokens):
        return [Task([questions.ask(60)], dict.fromkeys(names, 1), tokens) for _ in range(clients)]

    for method in methods:  # as for the rival, the system prompts are cached beforehand
        ours.run([by_method(method, each) for each in fresh_tasks(1, tokens=1)])
    for clients in options.clients:
        notes = {name: rival.tune(fresh_tasks(clients)) for name, rival in rivals.items()}
        speeds = {name: [] for name in (*rivals, *methods)}
        for _ in range(options.repeats):
            tasks = fresh_tasks(clients)
            for name, rival in rivals.items():
                wait_for_quiet()
                speeds[name].append(tokens_per_second(rival.run(tasks)))
            for method in methods:  # fresh questions, since methods have contexts in common
                its_tasks = [by_method(method, each) for each in fresh_tasks(clients)]
                wait_for_quiet()
                speeds[method].append(tokens_per_second(ours.run(its_tasks)))
        best = max((speeds[name] for name in rivals), key=statistics.median)
        rows = [[name, spread(own), spread(ratios(own, best), 2), notes.get(name, "")] for name, own in speeds.items()]
        table(f"{clients} client(s), {' and '.join(names)}", ["", "tokens/s", "over the rival", ""], rows)
        if "compiled" in speeds:
            targets.at_least(f"{clients} client(s): compiled over {_RIVAL}", ratios(speeds["compiled"], best), 2)
    if summary:
        gains = {method: each["over_plain"]["weighted_reward"] for method, each in summary["methods"].items()}
        points = {method: (speeds[method], gains[method]) for method in methods} | {_RIVAL: (best, gains["system"])}
        options.gains.with_name("gain-and-speed.svg").write_bytes(as_svg(_plot(points, clients)))


def _plot(points, clients):
    figure = Figure(figsize=(7.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for (name, (speeds, gain)), marker in zip(points.items(), "osD^vP<>Xph", strict=False):
        mean, low, high = gain.values()
        style = {"color": COLOURS.get(name, "#222222"), "marker": marker, "ls": "", "elinewidth": 0.8}
        axes.errorbar(statistics.median(speeds), mean, [[mean - low], [high - mean]], label=name, **style)
    axes.set(xlabel=f"tokens/s, {clients} clients", ylabel="gain over plain, in standard deviations")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
