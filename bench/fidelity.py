"""How far rounding moves the steered distribution: every precision is fed the tokens that float32 sampled."""

import math
from importlib.resources import files

import torch

from bench.report import table
from counterpoint import LLM, Request
from counterpoint.engine.replay import replay
from counterpoint.steering import rules

QUESTIONS = files("counterpoint.tuning.examples").joinpath("queries.txt").read_text().splitlines()[:8]


def scores_along(llm, request, token_ids):
    """Each step's scores under both rules, and its plausible set."""
    job = llm.frontend.prepare(request)
    experts, adversaries = replay(llm.engine.runner, llm.engine.scheduler, job, token_ids).chunk(2, dim=1)
    weights = torch.tensor(job.contrast.weights)[None, :, None]
    mixture = rules.mix(experts, weights)
    scores = {rule: rules.score(rule, mixture, experts - adversaries, weights, 2.0) for rule in ("mca", "anchored")}
    return scores, rules.plausible(mixture, math.log(job.contrast.alpha))


@torch.inference_mode()
def measure(options, questions, targets):
    preferences = [task.preference for task in questions.tasks(2 * len(QUESTIONS), options.objectives, 1)]
    requests = [
        Request(messages=[{"role": "user", "content": text}], preference=preference, max_tokens=64, seed=0)
        for text, preference in zip(QUESTIONS * 2, preferences, strict=True)
    ]
    load = {"model": options.model, "device": "cpu", "kv_cache_gib": 2}
    exact = LLM(dtype="float32", **load)
    replies = [[token.id for token in reply.choices[0].tokens] for reply in exact.generate(requests)]
    others = {"bfloat16": LLM(dtype="bfloat16", **load), "int8": LLM(quantize="int8", **load)}
    found = {name: {"mca": [], "anchored": [], "differs": []} for name in others}
    for request, token_ids in zip(requests, replies, strict=True):
        true_scores, true_set = scores_along(exact, request, token_ids)
        for name, llm in others.items():
            scores, its_set = scores_along(llm, request, token_ids)
            found[name]["differs"].append((its_set != true_set).any(-1).float())
            for rule in scores:
                p, q = (each[rule].masked_fill(~true_set, -1e30).log_softmax(-1) for each in (true_scores, scores))
                found[name][rule].append((p.exp() * (p - q)).sum(-1))
    means = {name: [torch.cat(each).mean().item() for each in lists.values()] for name, lists in found.items()}
    rows = [
        [name, f"{mca:.4f}", f"{anchored:.4f}", f"{differs:.1%}"] for name, (mca, anchored, differs) in means.items()
    ]
    header = ["", "KL under mca, nats", "KL under anchored, nats", "steps whose plausible set differs"]
    table(f"Against float32, over {sum(map(len, replies))} steps", header, rows)
    targets.at_most("int8: KL from float32, nats", means["int8"][:1], 0.05)
