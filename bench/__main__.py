"""The CPU benchmark."""

import argparse
import contextlib
import os
import statistics
import time
from pathlib import Path

from transformers import AutoTokenizer, logging

from bench import compiled_cost, fidelity, guard_cost, hostile, rival, scenarios
from bench.ours import Counterpoint
from bench.report import Targets, ratios, spread, table
from bench.throughput import compare, speeds
from bench.worker import Worker
from bench.workload import Questions
from counterpoint import LLM, Request
from counterpoint.system.resources import available_cores
from counterpoint.tuning.examples import GENERAL_QUERIES
from support.servers import serving

PEERS = ("transformers", "llama.cpp", "Q8_0")
# Ours, the peer, and the target ratio for one client and for several.
RACES = [
    ("Counterpoint", "llama.cpp", 1.25, 1.6),
    ("Counterpoint", "transformers", 2.2, 3.5),
    ("Counterpoint, int8", "llama.cpp's faster format", 1.5, 2),
]


def parse_options():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS, help="what to measure")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Llama-shaped model")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"], help="of every system")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS, help="Q8_0 brings in our int8 too")
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8], help="the loads")
    parser.add_argument("--objectives", type=int, default=2, help="in each request")
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    parser.add_argument("--repeats", type=int, default=3, help="of each measurement")
    parser.add_argument("--threads", type=int, default=available_cores(), help="of every system")
    parser.add_argument("--questions", default=GENERAL_QUERIES, help="a file of real ones, for the guard's cost")
    parser.add_argument("--gains", type=Path, help="a summary.json from evaluate, whose methods `rival` plots")
    return parser.parse_args()


def start_server(stack, options, *flags):
    flags = ["--dtype", options.dtype, "--device", "cpu", "--threads", options.threads, *flags]
    return Counterpoint(stack.enter_context(serving(options.model, *flags, startup_seconds=3600)))


def against_peers(options, questions, targets):
    with contextlib.ExitStack() as stack:

        def worker(path, weight_format):
            return stack.enter_context(Worker(path, options.model, options.threads, weight_format))

        systems = {"Counterpoint": start_server(stack, options)}
        if "Q8_0" in options.peers:
            systems["Counterpoint, int8"] = start_server(stack, options, "--quantize", "int8")
        if "transformers" in options.peers:
            systems["transformers"] = worker("bench.peer_transformers.Transformers", options.dtype)
        if "llama.cpp" in options.peers:
            systems["llama.cpp"] = worker("bench.peer_llama_cpp.LlamaCpp", options.dtype)
        if "Q8_0" in options.peers:
            systems["llama.cpp, Q8_0"] = worker("bench.peer_llama_cpp.LlamaCpp", "Q8_0")
        products = worker("bench.limit.Products", options.dtype)

        for clients in options.clients:
            runs = compare(systems, questions, clients, options, products)
            speed = {name: speeds(repeats) for name, repeats in runs.items()}
            if {"llama.cpp", "llama.cpp, Q8_0"} <= speed.keys():
                faster = max(speed["llama.cpp"], speed["llama.cpp, Q8_0"], key=statistics.median)
                speed["llama.cpp's faster format"] = faster
            for system, peer, alone, batched in RACES:
                if peer in speed:
                    name = f"{clients} client(s): {system} over {peer}"
                    targets.at_least(name, ratios(speed[system], speed[peer]), alone if clients == 1 else batched)


def against_the_rival(options, questions, targets):
    formats = [each for each, peer in [(options.dtype, "llama.cpp"), ("Q8_0", "Q8_0")] if peer in options.peers]
    with contextlib.ExitStack() as stack:
        ours = start_server(stack, options, "--default-rule", "compiled", "--allow-inline-objectives")
        rivals = {
            f"system, on llama.cpp in {each}": stack.enter_context(
                Worker("bench.peer_llama_cpp.SystemPromptOnLlamaCpp", options.model, options.threads, each)
            )
            for each in formats or [options.dtype]
        }
        rival.measure(ours, rivals, questions, options, targets)


def through_http(scenario, *flags):
    def run(options, questions, targets):
        with contextlib.ExitStack() as stack:
            scenario(start_server(stack, options, *flags), questions, options, targets)

    return run


def through_python(options, questions, _targets):
    llm, rows = LLM(options.model, dtype=options.dtype, device="cpu", threads=options.threads), []
    for clients in options.clients:
        found = []
        for _ in range(options.repeats):
            same = {"max_tokens": options.tokens, "ignore_eos": True}
            requests = [
                Request(messages=task.messages, preference=task.preference, **same)
                for task in questions.tasks(clients, options.objectives, options.tokens)
            ]
            began = time.perf_counter()
            found.append(sum(each.completion_tokens for each in llm.generate(requests)) / (time.perf_counter() - began))
        rows.append([clients, spread(found)])
    table("Through counterpoint.LLM", ["requests", "tokens/s"], rows)


def warm_start(options, _questions, targets):
    times = []
    for _ in range(1 + options.repeats):
        began = time.perf_counter()
        with contextlib.ExitStack() as stack:
            start_server(stack, options)
            times.append(time.perf_counter() - began)
    targets.at_most("warm start, s", times[1:], 15)


PARTS = {
    "peers": against_peers,
    "rival": against_the_rival,
    "steering": through_http(scenarios.steering_cost),
    "compiled": through_http(compiled_cost.measure, "--default-rule", "compiled"),
    "document": through_http(scenarios.long_conversation),
    "arrival": through_http(scenarios.long_arrival),
    "crowd": through_http(scenarios.crowd, "--max-contexts", 32),
    "hostile": through_http(hostile.measure),
    "guard": lambda *arguments: guard_cost.measure(start_server, *arguments),
    "python": through_python,
    "start": warm_start,
    "fidelity": fidelity.measure,
}


def main():
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # for the workers
    logging.disable_progress_bar()
    options, targets = parse_options(), Targets()
    questions = Questions(AutoTokenizer.from_pretrained(options.model))
    print(f"{options.model}, {options.dtype}, {options.threads} threads, {options.repeats} repeats")
    for part in options.parts:
        PARTS[part](options, questions, targets)
    targets.print()


if __name__ == "__main__":
    main()
