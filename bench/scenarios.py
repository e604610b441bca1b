"""Counterpoint against itself: what steering, long conversations and crowds cost."""

import asyncio
import dataclasses
import resource
import socket
import statistics
import time
from functools import partial

from bench.ours import request_bytes
from bench.report import ratios, spread, table
from bench.throughput import wait_for_quiet
from bench.workload import Task, Timing, tokens_per_second
from support.servers import wait_until

THREE_OBJECTIVES = {"helpful": 0.5, "humor": 0.3, "formal": 0.2}
CROWD = 1000


def steering_cost(ours, questions, options, targets):
    times = {objectives: [] for objectives in range(7)}
    for _ in range(options.repeats):
        wait_for_quiet()
        for objectives, found in times.items():
            found.append(1e3 / tokens_per_second(ours.run(questions.tasks(1, objectives, options.tokens))))
    rows = [[count, spread(found), spread(ratios(found, times[0]), 2)] for count, found in times.items()]
    table("One client, prefill included", ["objectives", "ms a token", "over plain"], rows)
    targets.at_most("two objectives: time a token over a plain request's", ratios(times[2], times[0]), 1.2)


def long_conversation(ours, questions, options, targets):
    kinds = {"plain": (None, "head"), "tail": (THREE_OBJECTIVES, "tail"), "head": (THREE_OBJECTIVES, "head")}
    first, usage, second, uncached = ({kind: [] for kind in kinds} for _ in range(4))
    for _ in range(options.repeats):
        for kind, (preference, placement) in kinds.items():
            task = Task([questions.ask(2000)], preference, 64, placement)
            timing, share = asyncio.run(with_cache_usage(ours, task))
            first[kind].append(timing.first_token)
            usage[kind].append(share)
            later = [{"role": "assistant", "content": timing.text}, {"role": "user", "content": "And after that?"}]
            for found, document in [(second, task.messages[0]), (uncached, questions.ask(2000))]:
                turn = dataclasses.replace(task, messages=[document, *later], tokens=1)
                found[kind].append(ours.run([turn])[0].first_token)
    header = ["", "first token, s", "KV over plain", "second turn, s", "second turn uncached, s"]
    columns = [first, {kind: ratios(usage[kind], usage["plain"]) for kind in kinds}, second, uncached]
    rows = [[kind, *(spread(column[kind], 2) for column in columns)] for kind in kinds]
    table("A 2,000-token document, three objectives", header, rows)
    targets.at_most("document, tail: first token over plain", ratios(first["tail"], first["plain"]), 1.5)
    targets.at_most("document, tail: KV memory over plain", columns[1]["tail"], 1.5)
    for kind in ("head", "tail"):
        targets.at_least(f"second turn, {kind}: times sooner than uncached", ratios(uncached[kind], second[kind]), 4)


async def with_cache_usage(ours, task, tokens=1):
    """The share of the cache in use once this many tokens have come."""
    timing = Timing(time.perf_counter())
    stream = asyncio.create_task(ours.stream(task, timing))
    await _until(lambda: len(timing.arrivals) >= tokens or stream.done())
    share = (await asyncio.to_thread(ours.server.metrics))["kv_cache_usage_perc"]
    return await stream, share


async def _until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def _among_streams(ours, questions, disturb):
    """Gaps between eight streams' tokens before and during `disturb`, and its result."""
    tasks = questions.tasks(8, 2, 2000)
    timings = [Timing(time.perf_counter()) for _ in tasks]
    streams = asyncio.gather(*map(ours.stream, tasks, timings))
    await _until(lambda: all(len(each.arrivals) > 60 for each in timings) or streams.done())
    marks = [len(each.gaps) for each in timings]
    result = await disturb()
    streams.cancel()
    await asyncio.gather(streams, return_exceptions=True)
    before = [gap for each, mark in zip(timings, marks, strict=True) for gap in each.gaps[mark - 40 : mark]]
    return before, [gap for each, mark in zip(timings, marks, strict=True) for gap in each.gaps[mark:]], result


def long_arrival(ours, questions, options, targets):
    def long_prompt():
        """Written beforehand, since writing it would stall the client that times the streams."""
        return partial(ours.stream, Task([questions.ask(4000)], THREE_OBJECTIVES, 1, "tail"))

    gaps, waits = [], []
    for _ in range(options.repeats):
        alone = asyncio.run(long_prompt()())
        wait_for_quiet()
        before, during, among = asyncio.run(_among_streams(ours, questions, long_prompt()))
        wait_until(ours.server.is_idle)
        gaps.append(max(during) / statistics.median(before))
        waits.append(among.first_token / alone.first_token)
    targets.at_most("4,000 tokens among 8 streams: longest gap over the usual", gaps, 5)
    targets.at_most("4,000 tokens among 8 streams: its first token over alone", waits, 2)


def crowd(ours, questions, options, targets):
    """The server must run at most 32 contexts, so that the eight streams fill it and the crowd has to wait."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def speed(requests):
        clients = []

        async def streams():
            tasks = questions.tasks(8, 2, 300)
            timings = [Timing(time.perf_counter()) for _ in tasks]
            running = asyncio.gather(*map(ours.stream, tasks, timings))
            await _until(lambda: all(each.arrivals for each in timings))
            clients.extend(await asyncio.to_thread(lambda: [_connect(ours.server.port, each) for each in requests]))
            await running
            return 1 / statistics.mean(gap for each in timings for gap in each.gaps[-120:-20])

        found = asyncio.run(streams())
        for client in clients:
            client.close()
        wait_until(ours.server.is_idle, 120)
        return found

    crowds = {"none": [], "idle": [b""] * CROWD, "queued": list(map(request_bytes, questions.tasks(CROWD, 2, 8)))}
    speeds = {kind: [] for kind in crowds}
    for _ in range(options.repeats):
        for kind, requests in crowds.items():
            speeds[kind].append(speed(requests))
    for kind in ("idle", "queued"):
        targets.at_least(
            f"1,000 {kind} connections: streams' speed over none", ratios(speeds[kind], speeds["none"]), 0.9
        )


def _connect(port, request):
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(request)
    return client
