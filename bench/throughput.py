"""Counterpoint and its peers on the same requests, taking turns."""

import re
import statistics
from pathlib import Path

import psutil

from bench.report import spread, table
from bench.workload import percentile, tokens_per_second

# Rounding moves a token across the plausible set's edge now and then, so agreement is a median over questions.
_AGREEMENT_QUESTIONS = 7
_LARGEST_DISTANCE, _LARGEST_IN_8_BITS = 0.15, 0.3


def compare(systems, questions, clients, options, products):
    """Print a table, and return each system's timings, repeat by repeat."""

    def fresh_tasks():
        return questions.tasks(clients, options.objectives, options.tokens)

    notes = {}
    for name, system in systems.items():
        wait_for_quiet()
        notes[name] = system.tune(fresh_tasks())
        _reset_peak_memory(system.pids)
    distances = _check_agreement(systems, questions, options)
    runs = {name: [] for name in systems}
    for _ in range(options.repeats):
        tasks = fresh_tasks()
        for name, system in systems.items():
            wait_for_quiet()
            runs[name].append(system.run(tasks))

    rows = []
    for name, repeats in runs.items():
        gaps = [gap * 1e3 for timings in repeats for timing in timings for gap in timing.gaps]
        first = statistics.median(timing.first_token * 1e3 for timings in repeats for timing in timings)
        latency = [f"{value:.1f}" for value in (first, percentile(gaps, 50), percentile(gaps, 99))]
        memory = f"{_peak_memory(systems[name].pids):.1f}"
        rows.append([name, spread(speeds(repeats)), *latency, memory, f"{distances[name]:.3f}", notes[name]])
    wait_for_quiet()
    ours = statistics.median(speeds(next(iter(runs.values()))))
    for kernel, (limit, step) in products.limits(clients, 2 * options.objectives * clients, 66, options.tokens).items():
        note = f"Counterpoint reaches {ours / limit:.0%} of this"
        rows.append([f"products alone, {kernel}", f"{limit:.1f}", "", f"{step * 1e3:.1f}", "", "", "", note])
    header = ["", "tokens/s", "first token, ms", "p50 gap, ms", "p99 gap, ms", "peak GiB", "distance", ""]
    table(f"{clients} client(s), {options.objectives} objective(s), {options.tokens} tokens", header, rows)
    return runs


def wait_for_quiet():
    """An idle Counterpoint commits cache memory for a moment, which must not take a core from whoever is next."""
    for _ in range(100):
        if psutil.cpu_percent(0.2) * psutil.cpu_count() < 20:
            return
    raise SystemExit("Something else is running on this machine, so timings would mean little.")


def speeds(repeats):
    return [tokens_per_second(timings) for timings in repeats]


def _check_agreement(systems, questions, options):
    """The total variation distance between each system's first-token distribution and ours."""
    tasks = [questions.tasks(1, options.objectives, 1)[0] for _ in range(_AGREEMENT_QUESTIONS)]
    found = {name: [system.first_token(task) for task in tasks] for name, system in systems.items()}
    ours = next(iter(found.values()))
    distances = {
        name: statistics.median(
            sum(abs(mine.get(token, 0) - its.get(token, 0)) for token in mine | its) / 2
            for mine, its in zip(ours, theirs, strict=True)
        )
        for name, theirs in found.items()
    }
    if any(each > (_LARGEST_IN_8_BITS if "8" in name else _LARGEST_DISTANCE) for name, each in distances.items()):
        raise SystemExit(f"The systems do not compute the same distribution: {distances}")
    return distances


def _reset_peak_memory(pids):
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def _peak_memory(pids):
    """GiB resident while serving; loading is left out."""
    return sum(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) / 2**20
