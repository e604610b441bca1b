"""Counterpoint, through HTTP. The client is bare sockets, because it shares the server's cores."""

import asyncio
import json
import math
import time

from bench.workload import Timing


def request_bytes(task):
    steering = (
        {"preference": task.preference, "steering": {"rule": task.rule, "placement": task.placement}}
        if task.preference
        else {}
    )
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    body = {"messages": task.messages, "max_tokens": task.tokens, "ignore_eos": True, **steering, **streaming}
    payload = json.dumps(body | task.fields).encode()
    return (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(payload) + payload
    )


class Counterpoint:
    def __init__(self, server):
        self.server = server
        self.pids = [server.process.pid, server.engine.pid]

    async def stream(self, task, timing=None):
        """Pass a `timing` to watch it fill."""
        timing = timing or Timing(time.perf_counter())
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        try:
            writer.write(request_bytes(task))
            head = await reader.readuntil(b"\r\n\r\n")
            if b" 200 " not in head:
                raise RuntimeError(head + await reader.read(1000))
            await reader.readuntil(b"\n\n")  # the role
            while (frame := (await reader.readuntil(b"\n\n")).partition(b"data: ")[2]) != b"[DONE]\n\n":
                chunk = json.loads(frame)
                if chunk["choices"]:
                    timing.arrivals.append(time.perf_counter())
                    timing.text += chunk["choices"][0]["delta"].get("content", "")
                else:
                    timing.tokens = chunk["usage"]["completion_tokens"]
        finally:
            writer.close()
        return timing

    def run(self, tasks):
        async def together():
            return await asyncio.gather(*map(self.stream, tasks))

        return asyncio.run(together())

    def tune(self, tasks):
        self.run(tasks)
        return ""

    def first_token(self, task):
        """The first token's distribution, by spelling."""
        body = {"messages": task.messages, "preference": task.preference, "max_tokens": 1, "ignore_eos": True}
        reply = self.server.http.post("/v1/chat/completions", json=body | {"logprobs": True, "top_logprobs": 20}).json()
        top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return {entry["token"]: math.exp(entry["logprob"]) for entry in top}
