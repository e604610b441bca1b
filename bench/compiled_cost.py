"""What the `compiled` rule costs beside a plain request, in speed and in KV memory."""

import asyncio
from dataclasses import replace

from bench.report import ratios, spread, table
from bench.scenarios import with_cache_usage
from bench.throughput import wait_for_quiet
from bench.workload import tokens_per_second

_OBJECTIVE_COUNTS = (2, 6)
_SHORT, _LONG = 60, 1000  # tokens in a question


def measure(ours, questions, options, targets):
    def tasks(clients, objectives, length):
        return [replace(each, rule="compiled") for each in questions.tasks(clients, objectives, options.tokens, length)]

    ours.run([replace(each, tokens=1) for each in tasks(7, 1, _SHORT)])  # each map is loaded once, which is not timed
    rows = []
    for clients, length in [*((each, _SHORT) for each in options.clients), (1, _LONG)]:
        speeds = {objectives: [] for objectives in (0, *_OBJECTIVE_COUNTS)}
        for _ in range(options.repeats):
            for objectives, found in speeds.items():
                wait_for_quiet()
                found.append(tokens_per_second(ours.run(tasks(clients, objectives, length))))
        over_plain = {count: ratios(speeds[count], speeds[0]) for count in _OBJECTIVE_COUNTS}
        rows.append([clients, length, spread(speeds[0]), *(spread(each, 2) for each in over_plain.values())])
        for count, found in over_plain.items():
            targets.at_least(f"compiled, {count} objectives, {clients} x {length} tokens: over plain", found, 0.85)
    header = ["clients", "question", "plain tokens/s", *(f"{each} objectives, over plain" for each in over_plain)]
    table("The compiled rule", header, rows)

    for length in (_SHORT, _LONG):
        singles = [tasks(1, objectives, length)[0] for objectives in (0, *_OBJECTIVE_COUNTS)]
        plain, *steered = (asyncio.run(with_cache_usage(ours, each, each.tokens // 2))[1] for each in singles)
        for count, usage in zip(_OBJECTIVE_COUNTS, steered, strict=True):
            targets.at_most(f"compiled, {count} objectives, {length} tokens: KV over plain", [usage / plain], 1.15)
