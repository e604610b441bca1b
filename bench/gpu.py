"""The GPU checks and benchmark, on random weights. It needs torch, Triton and transformers, and no network."""

import argparse
import random
import statistics
import time
from itertools import pairwise

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench.batched_loop import BatchedLoop
from bench.report import Targets, ratios, spread, table
from counterpoint.engine.startup.build import build_engine
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.kernels.gpu.backend import GpuKernels
from counterpoint.protocol.job import Contrast, Job, Prompt, SamplingParams
from counterpoint.text.vocabulary import NoText
from support.kernel_checks import ATTENTION_SHAPES, TOLERANCES, check_attention, check_family
from support.models import FAMILIES

_FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
SHAPES = {
    "llama-3.1-8b": ("llama", 4096, 14336, 32, 32, 8, 128256),
    "qwen2.5-7b": ("qwen2", 3584, 18944, 28, 28, 4, 152064),
    "phi-2": ("phi", 2560, 10240, 32, 32, 32, 51200),
    "tiny": ("llama", 64, 128, 1, 2, 1, 256),
}
WEIGHTS = (0.5, 0.3, 0.2)
STEERED = Contrast(("a", "b", "c"), WEIGHTS, (0, 1, 2), (3, 4, 5), "mca", alpha=0.1)
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--shape", default="llama-3.1-8b", help=f"{', '.join(SHAPES)}, or a config.json")
    parser.add_argument(
        "--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"], help="of both systems"
    )
    parser.add_argument("--context", type=int, default=200, help="tokens in each context")
    parser.add_argument("--tokens", type=int, default=64, help="in each reply")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 64], help="the loads")
    parser.add_argument("--repeats", type=int, default=3, help="of each measurement")
    parser.add_argument("--no-checks", action="store_true", help="only time")
    return parser.parse_args()


def now():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def run_checks():
    for name, shape in ATTENTION_SHAPES.items():
        for dtype in TOLERANCES:
            for multiprocessors in (1, 132):
                check_attention(GpuKernels(dtype, multiprocessors), shape, DEVICE, lengths=(3000, 150, 33, 2))
        print(f"attention, {name}: agrees with the reference", flush=True)
    for family in FAMILIES:
        check_family(family, DEVICE, torch.float32)
        print(f"{family}: agrees with the reference", flush=True)


def card_limits(dtype):
    """Bytes read and operations done in a second."""

    def seconds(work):
        work()
        began = now()
        for _ in range(20):
            work()
        return (now() - began) / 20

    side = 8192 if DEVICE.type == "cuda" else 64
    matrix, large = (torch.randn(rows, side, dtype=dtype, device=DEVICE) for rows in (side, 16 * side))
    return large.nbytes / seconds(large.sum), 2 * side**3 / seconds(lambda: matrix @ matrix)


def build_model(shape, dtype):
    if shape in SHAPES:
        family, *sizes = SHAPES[shape]
        config = AutoConfig.for_model(family, **dict(zip(_FIELDS.split(), sizes, strict=True)))
    else:
        config = AutoConfig.from_pretrained(shape)
    torch.manual_seed(0)
    with DEVICE:
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)


def time_engine(engine, requests, tokens):
    """Seconds in all, and for a decode step."""
    began, contrast = now(), STEERED if len(requests[0]) > 1 else Contrast()
    jobs = [
        Job(str(index), list(map(Prompt, contexts)), [], tokens, contrast, SamplingParams(top_p=0.95))
        for index, contexts in enumerate(requests)
    ]
    # The last request starts last, so most of its steps hold all the others and no prefill.
    arrivals = [time.perf_counter() for delta in engine.run(jobs) if delta.job_id == jobs[-1].id]
    return now() - began, statistics.median(later - earlier for earlier, later in pairwise(arrivals))


@torch.inference_mode()
def time_transformers(model, requests, tokens):
    loop, weights = BatchedLoop(model), torch.tensor(WEIGHTS, device=DEVICE)[:, None]
    began, arrivals = now(), []
    logits = loop.start([context for contexts in requests for context in contexts])
    while True:
        experts, adversaries = logits.float().log_softmax(-1).view(len(requests), 2, len(WEIGHTS), -1).unbind(1)
        mixture = (weights * experts.exp()).sum(1)
        scores = (weights * (experts - adversaries).exp()).sum(1) * (mixture >= 0.1 * mixture.amax(1, keepdim=True))
        ranked, order = (scores / scores.sum(1, keepdim=True)).sort(descending=True)
        chosen = order.gather(1, torch.multinomial(ranked * (ranked.cumsum(1) - ranked < 0.95), 1))[:, 0]
        arrivals.append(now())
        if len(arrivals) == tokens:
            return arrivals[-1] - began, (arrivals[-1] - arrivals[0]) / (tokens - 1)
        logits = loop.advance(chosen.repeat_interleave(2 * len(WEIGHTS)))


def main():
    options, targets = parse_options(), Targets()
    if DEVICE.type != "cuda" and options.shape != "tiny":
        raise SystemExit("There is no GPU here.")
    if not options.no_checks:
        run_checks()
    dtype = getattr(torch, options.dtype)
    bandwidth, operations = card_limits(dtype)
    model = build_model(options.shape, dtype)
    streamed = model.num_parameters(exclude_embeddings=True)

    def measure(timer, system, count, contexts=6):
        def fresh():
            return random.choices(range(model.config.vocab_size), k=options.context)

        runs = [
            timer(system, [[fresh() for _ in range(contexts)] for _ in range(count)], options.tokens)
            for _ in range(1 + options.repeats)
        ]
        return [count * options.tokens / total for total, _ in runs[1:]], [1e3 * step for _, step in runs[1:]]

    # The peer goes first, as the engine swaps the model's layers and takes the free memory.
    results = {("transformers", count): measure(time_transformers, model, count) for count in options.requests}
    engine = build_engine(model, NoText(), EngineOptions(options.context + options.tokens + 16, "triton"))
    results |= {("Counterpoint", count): measure(time_engine, engine, count) for count in options.requests}
    results["Counterpoint, plain", 1] = measure(time_engine, engine, 1, contexts=1)

    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "Triton's interpreter, so the times mean nothing"
    print(f"\n{card}: reads {bandwidth / 1e12:.2f} TB/s, multiplies at {operations / 1e12:.0f} TFLOP/s")
    rows = []
    for (name, count), (speeds, steps) in results.items():
        contexts = count * (1 if "plain" in name else 6)
        limit = 1e3 * max(streamed * dtype.itemsize / bandwidth, 2 * streamed * contexts / operations)
        decoding = [1e3 * count / step for step in steps]
        rows.append([name, count, spread(steps, 2), f"{limit:.2f}", spread(decoding, 0), spread(speeds, 0)])
        if name == "Counterpoint":
            targets.at_least(
                f"{count} request(s): over the transformers loop", ratios(results["transformers", count][1], steps), 3
            )
            if count == 1:
                targets.at_most("1 request: ms a token", steps, 7.5)
                targets.at_most(
                    "1 request: over a plain one", ratios(steps, results["Counterpoint, plain", 1][1]), 1.15
                )
            elif count == 64:
                targets.at_least("64 requests: steered tokens/s, decoding", decoding, 3000)
    header = ["", "requests", "ms a step", "weights' limit, ms", "tokens/s, decoding", "tokens/s, with prefill"]
    table(f"{options.shape}, {options.dtype}, {engine.description}", header, rows)
    targets.print()


if __name__ == "__main__":
    main()
