"""The CPU benchmark."""

import argparse
import contextlib
import os

from transformers import AutoTokenizer

from bench.ours import Counterpoint
from bench.report import Targets, ratios
from bench.throughput import compare, speeds
from bench.worker import Worker
from bench.workload import Questions
from counterpoint.engine.resources import available_cores
from tests.servers import serving

PEERS = ("transformers", "llama.cpp")


def parse_options():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Llama-shaped model")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"], help="of every system")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS, help="who to compare with")
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8], help="the loads")
    parser.add_argument("--objectives", type=int, default=2, help="in each request")
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    parser.add_argument("--repeats", type=int, default=5, help="of each measurement")
    parser.add_argument("--threads", type=int, default=available_cores(), help="of every system")
    return parser.parse_args()


def start_server(stack, options, *flags):
    flags = ["--dtype", options.dtype, "--device", "cpu", "--threads", options.threads, *flags]
    return Counterpoint(stack.enter_context(serving(options.model, *flags)))


def against_peers(options, questions, targets):
    with contextlib.ExitStack() as stack:

        def worker(path, weight_format):
            return stack.enter_context(Worker(path, options.model, options.threads, weight_format))

        systems = {"Counterpoint": start_server(stack, options)}
        if "transformers" in options.peers:
            systems["transformers"] = worker("bench.peer_transformers.Transformers", options.dtype)
        if "llama.cpp" in options.peers:
            systems["llama.cpp"] = worker("bench.peer_llama_cpp.LlamaCpp", options.dtype)
            systems["llama.cpp, Q8_0"] = worker("bench.peer_llama_cpp.LlamaCpp", "Q8_0")
        products = worker("bench.limit.Products", options.dtype)

        for clients in options.clients:
            speed = {
                name: speeds(runs) for name, runs in compare(systems, questions, clients, options, products).items()
            }
            for peer, alone, batched in [("llama.cpp", 1.25, 1.6), ("transformers", 2.2, 3.5)]:
                if peer in speed:
                    name = f"{clients} client(s): speed over {peer}'s"
                    targets.at_least(
                        name, ratios(speed["Counterpoint"], speed[peer]), alone if clients == 1 else batched
                    )


def main():
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    options, targets = parse_options(), Targets()
    questions = Questions(AutoTokenizer.from_pretrained(options.model))
    print(f"{options.model}, {options.dtype}, {options.threads} threads, {options.repeats} repeats")
    against_peers(options, questions, targets)
    targets.print()


if __name__ == "__main__":
    main()
