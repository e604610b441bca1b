"""Mixed requests at four times a small server's capacity, on loopback.

A fifth are malformed or have a hard schema, a fifth are abandoned, and the engine is killed once.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter

import httpx
import psutil

from support.schemas import multiplied_out, optional_properties, slow_to_compile
from support.servers import serving, wait_until

RUNNING, QUEUE = 6, 6  # requests; the cache runs out before the limit on contexts is reached
KINDS = 48
_NOTICED_WITHIN = 1  # seconds, from the kill
SCHEMA = {
    "type": "object",
    "properties": {"yes": {"type": "boolean"}},
    "required": ["yes"],
    "additionalProperties": False,
}
MALFORMED = [
    b"{",
    b"[]",
    b"\xff\xfe",
    b"[" * 5000,
    b'{"messages": [{"role": "user", "content": 7}], "input": 7, "prompt": 7}',
    b'{"preferences": {"humor": 1}}',
    b'{"messages": [{"role": "user", "content": "a"}], "preference": {"humor": NaN}}',
    b'{"messages": [{"role": "user", "content": "a"}], "logit_bias": {"99999999": 1}}',
]


def refused_body(chance):
    if chance.random() < 0.8:
        return chance.choice(MALFORMED)
    number = chance.randrange(10**6)
    schema = chance.choice([multiplied_out(12, number), optional_properties(1500, number), slow_to_compile(number)])
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    return json.dumps({"messages": [{"role": "user", "content": "a"}], "response_format": wanted})


def valid_request(kind):
    """Seeded, so that each kind has one right answer, whatever runs beside it."""
    pick = random.Random(kind).choice
    text = f"Question {kind}." + " And why is that?" * pick([0, 2, 20])
    routes = [("chat/completions", {"messages": [{"role": "user", "content": text}], "n": pick([1, 1, 2])})] * 3
    route, body = pick([*routes, ("completions", {"prompt": text}), ("responses", {"input": text})])
    body |= {"seed": kind, "max_tokens": pick([4, 16, 40]), "frequency_penalty": pick([0, 0.5])}
    if preference := pick([None, {"humor": 1}, {"helpful": 2, "formal": 1}, [1, 1, 1]]):
        placement = "head" if route == "completions" else pick(["head", "tail"])
        body |= {
            "preference": preference,
            "steering": {"rule": pick(["mca", "anchored", "ensemble"]), "placement": placement},
        }
    if route == "chat/completions" and pick([False, False, True]):
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    return f"/v1/{route}", body


def texts_in(response):
    """Each choice's text, from any route, streamed or not."""
    streamed = [line[6:] for line in response.text.split("\n") if line.startswith("data: {")]
    texts = {}
    for payload in map(json.loads, streamed or [response.text]):
        assert not payload.get("error"), payload
        for choice in payload.get("choices", []):
            text = choice.get("text") or (choice.get("message") or choice.get("delta") or {}).get("content") or ""
            texts[choice["index"]] = texts.get(choice["index"], "") + text
        for item in payload.get("response", payload).get("output", []):
            texts[0] = item["content"][0]["text"]
    return texts


async def _flood(server, count, expected, tally, chance, kill):
    remaining, killed_at = iter(range(count)), None

    async def one(http):
        kind, fate = chance.randrange(KINDS), chance.random()
        path, body = valid_request(kind)
        content = json.dumps(body | {"stream": chance.random() < 0.5})
        if fate < 0.2:
            content = refused_body(chance)
        abandoning = 0.2 <= fate < 0.4
        if abandoning:
            content = json.dumps(body | {"max_tokens": None, "ignore_eos": True, "stream": chance.random() < 0.5})
        for _ in range(2000):
            sent_at = time.monotonic()
            try:
                response = await asyncio.wait_for(
                    http.post(path, content=content), chance.random() if abandoning else 120
                )
            except TimeoutError:
                assert abandoning, "a request hung"
                return "abandoned"
            if '"engine_error"' in response.text:
                assert killed_at and sent_at < killed_at + _NOTICED_WITHIN, response.text
                tally["cut short by the kill"] += 1
            elif response.status_code == 503:
                assert killed_at, response.text
                tally["503s while restarting"] += 1
            elif response.status_code == 429:
                tally["429s"] += 1
            else:
                break
            await asyncio.sleep(0.5 + chance.random())
        assert response.status_code == (400 if fate < 0.2 else 200), response.text
        assert fate < 0.4 or texts_in(response) == expected[kind], "a reply differs from the one given alone"
        return "refused" if fate < 0.2 else "finished before leaving" if abandoning else "answered"

    async def client(http):
        nonlocal killed_at
        for number in remaining:
            if kill and number == count - 1:
                killed_at = time.monotonic()
                server.engine.kill()
            outcome = await one(http)
            tally[outcome] += 1

    async with httpx.AsyncClient(base_url=server.url, timeout=None) as http:
        await asyncio.gather(*(client(http) for _ in range(4 * (RUNNING + QUEUE))))


def soak(model, requests, is_long, cache_gib):
    """Raises if anything is amiss. The cache is small, so that requests are preempted too."""
    tally, chance, memory = Counter(), random.Random(0), []
    limits = ["--max-contexts", 8 * RUNNING, "--max-queue", QUEUE, "--kv-cache-gib", cache_gib, "--device", "cpu"]
    with serving(model, *limits) as server:
        expected = [texts_in(server.http.post(path, json=body)) for path, body in map(valid_request, range(KINDS))]
        for fifth in range(5):  # the kill comes first, so that memory is compared within one engine's life
            asyncio.run(_flood(server, requests // 5, expected, tally, chance, kill=fifth == 0))
            wait_until(lambda: server.is_ready() and server.is_idle(), 120)
            parent = psutil.Process(server.process.pid)
            memory.append(sum(each.memory_info().rss for each in (parent, *parent.children())))
        metrics = server.metrics()
        assert (metrics["request_failure_total/500"], metrics["engine_restarts_total"]) == (0, 1)
        assert len(parent.children(recursive=True)) <= 3, "a process was left behind"
        assert "traceback" not in server.log.lower()
    if is_long:
        assert memory[-1] < 1.03 * memory[1], f"memory grew: {memory}"
        assert metrics["num_preemptions_total"], "nothing was preempted: lower --kv-cache-gib"
    return {**tally, "preemptions": metrics["num_preemptions_total"], "MiB by fifth": [each >> 20 for each in memory]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--kv-cache-gib", type=float, default=0.035)
    parser.add_argument("--short", action="store_true", help="too short for memory to settle, or to be sure to preempt")
    options, began = parser.parse_args(), time.monotonic()
    figures = soak(options.model, options.requests, not options.short, options.kv_cache_gib)
    print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}))
