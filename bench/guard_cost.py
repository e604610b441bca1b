"""What the guard costs ordinary requests: two servers, one without it, take turns on the same real questions."""

import contextlib
import itertools
import random
import statistics

from bench.report import ratios, spread, table
from bench.workload import OBJECTIVES, Task, tokens_per_second
from counterpoint.tuning.examples import distinct_queries, read_examples

_FIRST_TOKENS = 10  # questions in each repeat


def measure(start_server, options, questions, targets):
    queries = distinct_queries(read_examples(options.questions))
    random.Random(0).shuffle(queries)
    if len(queries) < (needed := options.repeats * (_FIRST_TOKENS + options.clients[-1])):
        raise SystemExit(f"--questions has {len(queries)}, and these repeats and clients need {needed}.")
    unasked, names = itertools.cycle(queries), itertools.cycle(OBJECTIVES)

    def task(tokens, placement):
        preference = dict.fromkeys(itertools.islice(names, options.objectives), 1)
        return Task(next(unasked), preference, tokens, placement)

    with contextlib.ExitStack() as stack:
        off, on = (start_server(stack, options, "--guard", each, "--kv-cache-gib", 2) for each in ("off", "on"))
        rows = []
        for placement in ("head", "tail"):
            for server in (off, on):  # each objective prompt's pages and baseline are computed once, which is not timed
                server.run([Task([questions.ask(12)], dict.fromkeys(OBJECTIVES, 1), 1, placement)])
            waits, speeds = {off: [], on: []}, {off: [], on: []}
            for repeat in range(options.repeats):
                servers = (off, on) if repeat % 2 else (on, off)
                singles = [task(1, placement) for _ in range(_FIRST_TOKENS)]
                timings = [[server.run([each])[0].first_token for server in servers] for each in singles]
                batch = [task(options.tokens, placement) for _ in range(options.clients[-1])]
                for server, its_waits in zip(servers, zip(*timings, strict=True), strict=True):
                    waits[server].append(statistics.fmean(its_waits))
                    speeds[server].append(tokens_per_second(server.run(batch)))
            slower, faster = ratios(waits[on], waits[off]), ratios(speeds[on], speeds[off])
            rows.append([placement, spread(waits[off]), spread(waits[on]), spread(speeds[off]), spread(speeds[on])])
            targets.at_most(f"guard, {placement}: mean time to the first token over none", slower, 1.15)
            targets.at_least(f"guard, {placement}: throughput over none", faster, 0.95)
    table("The guard", ["placement", "first token, s", "guarded", "tokens/s", "guarded"], rows)
