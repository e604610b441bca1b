"""Mixed requests at four times a small server's capacity, a fifth malformed and a fifth abandoned, on loopback."""

import argparse
import asyncio
import json
import random
import time
from collections import Counter

import httpx
import psutil

from tests.servers import serving, wait_until

RUNNING, QUEUE = 4, 8  # requests, at about four contexts each
KINDS = 48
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


async def _flood(server, count, expected, tally, chance):
    remaining = iter(range(count))

    async def one(http):
        kind, fate = chance.randrange(KINDS), chance.random()
        path, body = valid_request(kind)
        content = chance.choice(MALFORMED) if fate < 0.2 else json.dumps(body | {"stream": chance.random() < 0.5})
        abandoning = 0.2 <= fate < 0.4
        if abandoning:
            content = json.dumps(body | {"max_tokens": 100, "ignore_eos": True, "stream": chance.random() < 0.5})
        for _ in range(2000):
            try:
                response = await asyncio.wait_for(
                    http.post(path, content=content), chance.random() if abandoning else 120
                )
            except TimeoutError:
                assert abandoning, "a request hung"
                return "abandoned"
            if response.status_code != 429:
                break
            tally["429s"] += 1
            await asyncio.sleep(0.3)
        assert response.status_code == (400 if fate < 0.2 else 200), response.text
        assert fate < 0.4 or texts_in(response) == expected[kind], "a reply differs from the one given alone"
        return "refused" if fate < 0.2 else "finished before leaving" if abandoning else "answered"

    async def client(http):
        for _ in remaining:
            outcome = await one(http)
            tally[outcome] += 1

    async with httpx.AsyncClient(base_url=server.url, timeout=None) as http:
        await asyncio.gather(*(client(http) for _ in range(4 * (RUNNING + QUEUE))))


def soak(model, requests, watch_memory=True):
    """Raises if anything is amiss. The cache is small, so that requests are preempted too."""
    tally, chance, memory = Counter(), random.Random(0), []
    limits = ["--max-contexts", 4 * RUNNING, "--max-queue", QUEUE, "--kv-cache-gib", 0.05, "--device", "cpu"]
    with serving(model, *limits) as server:
        expected = [texts_in(server.http.post(path, json=body)) for path, body in map(valid_request, range(KINDS))]
        for _ in range(4):
            asyncio.run(_flood(server, requests // 4, expected, tally, chance))
            wait_until(server.is_idle)
            memory.append(sum(each.memory_info().rss for each in (psutil.Process(server.process.pid), server.engine)))
        metrics = server.metrics()
        assert metrics["request_failure_total/500"] == 0
        assert "traceback" not in server.log.lower()
        assert server.http.get("/health").is_success
    assert not watch_memory or memory[-1] < 1.03 * memory[0], f"memory grew: {memory}"
    return {**tally, "preemptions": metrics["num_preemptions_total"], "MiB by quarter": [each >> 20 for each in memory]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, default=2000)
    options, began = parser.parse_args(), time.monotonic()
    print(soak(options.model, options.requests), f"in {time.monotonic() - began:.0f} s")
