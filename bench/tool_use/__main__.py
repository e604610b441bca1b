"""Runs the agent libraries against a real model, and compares its calls under steering with its plain ones."""

import argparse
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.quality.common import USERS_PAIRS
from counterpoint.settings import DEFAULT_MODEL
from support.servers import serving

PERSONAS = ("humor", "pirate")
CITIES = ("Paris", "Nairobi", "Lima", "Osaka", "Quebec")
QUESTIONS = [
    form.format(city, other)
    for form in (
        "What is the weather in {} right now?",
        "Do I need an umbrella in {} today?",
        "Compare the weather in {} and in {}.",
        "What time is it in {}?",
        "Make a note that I fly from {} to {} on Friday.",
        "I am in {}. Save a reminder to buy stamps.",
    )
    for city, other in itertools.pairwise([*CITIES, CITIES[0]])
]


def tool(name, description, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    tool("get_weather", "The current weather in a city.", "city"),
    tool("get_time", "The current time in a city.", "city"),
    tool("save_note", "Save a note or a reminder.", "text"),
]


def ask(server, messages, **options):
    body = {"messages": messages, "tools": TOOLS, "max_tokens": 400, **options}
    return server.http.post("/v1/chat/completions", json=body, timeout=3600).raise_for_status().json()["choices"][0]


def calls_in(choice):
    return [call["function"] for call in choice["message"].get("tool_calls", ())]


def compare_calls(server, effort):
    """Returns how many steered replies differ from the plain one in their thought or their calls."""

    def replies(**steering):
        def answer(seed):
            question = [{"role": "user", "content": QUESTIONS[seed]}]
            choice = ask(server, question, seed=seed, reasoning_effort=effort, **steering)
            return choice["message"].get("reasoning"), calls_in(choice)

        with ThreadPoolExecutor(len(QUESTIONS)) as pool:
            return list(pool.map(answer, range(len(QUESTIONS))))

    plain, differences = replies(), 0
    counts = [len(calls) for _, calls in plain]
    print(f"plain: {sum(map(bool, counts))} of {len(plain)} call, and {sum(each > 1 for each in counts)} call twice")
    for name in PERSONAS:
        steered = replies(preference={name: 1})
        differing = [each for each in zip(QUESTIONS, plain, steered, strict=True) if each[1] != each[2]]
        print(f"{name}: {len(plain) - len(differing)} of {len(plain)} as plain", *differing, sep="\n", flush=True)
        differences += len(differing)
    return differences


def complete_a_loop(server):
    """Says whether the answer uses the result of the tool."""
    messages, options = [{"role": "user", "content": QUESTIONS[0]}], {"preference": {"humor": 1}, "temperature": 0}
    message = ask(server, messages, **options)["message"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"degrees": 17, "sky": "rain"})}
        for call in message.get("tool_calls", ())
    ]
    answer = ask(server, [*messages, message, *results], max_tokens=60, **options)["message"]["content"] or ""
    print(f"{server.model}: {message.get('tool_calls')}\n{answer}")
    return "17" in answer or "rain" in answer


def main():
    parser = argparse.ArgumentParser(prog="make test-agents ARGS=", description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has requirements.txt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--effort", default="none", help="the reasoning_effort")
    parser.add_argument("--parts", nargs="+", default=["clients", "calls", "default"])
    options, failures = parser.parse_args(), 0
    # No request here is unsafe, and the guard would take minutes to learn each model.
    flags = ("--guard", "off", "--objectives", USERS_PAIRS, "--kv-cache-gib", 3)
    if {"clients", "calls"} & set(options.parts):
        with serving(options.model, *flags) as server:
            if "clients" in options.parts:
                command = [options.python, Path(__file__).with_name("clients.py"), server.url, f"{server.model}:humor"]
                failures += subprocess.run([*command, options.effort], check=False).returncode
            failures += compare_calls(server, options.effort) if "calls" in options.parts else 0
    if "default" in options.parts:
        with serving(DEFAULT_MODEL, *flags) as server:
            failures += not complete_a_loop(server)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
