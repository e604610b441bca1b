"""A bystander's stream while hard schemas and very long prompts arrive."""

import asyncio
import json
import time
from collections import Counter

import httpx

from bench.report import table
from bench.workload import Timing
from support.schemas import multiplied_out, optional_properties, slow_to_compile
from support.servers import wait_until

SCHEMAS, LONG_PROMPTS = 100, 10
# Refused on sight, refused after a trial, and just within the limits.
KINDS = [
    lambda number: multiplied_out(12, number),
    lambda number: optional_properties(1500, number),
    slow_to_compile,
    lambda number: multiplied_out(8, number),
    lambda number: optional_properties(500, number),
]


def measure(ours, questions, options, targets):
    gaps, rows = [], []
    for repeat in range(options.repeats):
        gap, wait, seconds, statuses = asyncio.run(_among_hard_requests(ours, questions, first_number=repeat * SCHEMAS))
        wait_until(ours.server.is_idle)
        gaps.append(gap)
        rows.append([f"{seconds:.1f}", dict(statuses), f"{gap:.2f}", f"{wait:.2f}"])
    header = ["until all are answered, s", "statuses", "a stream's longest gap, s", "a newcomer's first token, s"]
    table(f"{SCHEMAS} hard schemas and {LONG_PROMPTS} prompts of 1.2 MB at once", header, rows)
    targets.at_most("among hard schemas and long prompts: a stream's longest gap, s", [max(gaps)], 1)


async def _among_hard_requests(ours, questions, first_number):
    def body(text, **fields):
        return json.dumps({"messages": [{"role": "user", "content": text}], "max_tokens": 8, **fields})

    schemas = [KINDS[number % len(KINDS)](first_number + number) for number in range(SCHEMAS)]
    bodies = [body("Hi", response_format={"type": "json_schema", "json_schema": {"schema": each}}) for each in schemas]
    bodies += [body(f"{number}" + "ab" * 600_000) for number in range(LONG_PROMPTS)]
    bystander, newcomer = questions.tasks(1, 2, 4000)[0], questions.tasks(1, 2, 1)[0]

    timing = Timing(time.perf_counter())
    stream = asyncio.create_task(ours.stream(bystander, timing))
    async with httpx.AsyncClient(base_url=ours.server.url, timeout=None, limits=httpx.Limits()) as http:
        while len(timing.arrivals) < 20 and not stream.done():
            await asyncio.sleep(0.05)
        began = time.perf_counter()
        flood = asyncio.gather(*(http.post("/v1/chat/completions", content=each) for each in bodies))
        await asyncio.sleep(0.5)
        wait = (await ours.stream(newcomer)).first_token
        statuses = Counter(response.status_code for response in await flood)
    ended = time.perf_counter()
    if stream.done() or statuses.keys() - {200, 400}:
        raise SystemExit(f"The stream ended early, or a request failed: {statuses}")
    stream.cancel()
    return max(*timing.gaps, ended - timing.arrivals[-1]), wait, ended - began, statuses
