"""How far rounding moves the steered distribution: every precision is fed the tokens that float32 sampled."""

import math
from importlib.resources import files

import torch

from bench.report import table
from counterpoint import LLM, Request
from counterpoint.engine.replay import replay
from counterpoint.steering import rules

QUESTIONS = files("counterpoint.tuning.examples").joinpath("queries.txt").read_text().splitlines()[:8]


def predictions_along(llm, job, token_ids):
    """The experts' log-probabilities at each step, and the log-ratios."""
    experts, adversaries = replay(llm.engine.runner, llm.engine.scheduler, job, token_ids).chunk(2, dim=1)
    return experts, experts - adversaries


def plausible_sets(contrast, experts):
    """The mixture's, and each expert's."""
    log_alpha, weights = math.log(contrast.alpha), torch.tensor(contrast.weights)[None, :, None]
    own_sets = rules.plausible(experts, rules.top_a(log_alpha, experts.amax(dim=-1, keepdim=True)))
    return rules.plausible(rules.mix(experts, weights), log_alpha), own_sets


def steered(contrast, experts, log_ratios, sets):
    """Each step's distribution under both rules, within the given sets and with no token's odds held up."""
    weights, none_kept = torch.tensor(contrast.weights)[None, :, None], torch.tensor(False)
    anchors = experts.masked_fill(~sets[1], -torch.inf)
    positions = torch.arange(len(experts))[:, None, None]
    own = rules.anchored(anchors, log_ratios, contrast.strength, positions, none_kept, none_kept)
    return {
        "mca": rules.mix(log_ratios, weights).masked_fill(~sets[0], -torch.inf).log_softmax(-1),
        "anchored": rules.mix(own, weights),
    }


@torch.inference_mode()
def measure(options, questions, targets):
    preferences = [task.preference for task in questions.tasks(2 * len(QUESTIONS), options.objectives, 1)]
    requests = [
        Request(messages=[{"role": "user", "content": text}], preference=preference, max_tokens=64, seed=0)
        for text, preference in zip(QUESTIONS * 2, preferences, strict=True)
    ]
    load = {"model": options.model, "device": "cpu", "kv_cache_gib": 2, "guard": "off"}
    exact = LLM(dtype="float32", **load)
    replies = [[token.id for token in reply.choices[0].tokens] for reply in exact.generate(requests)]
    others = {"bfloat16": LLM(dtype="bfloat16", **load), "int8": LLM(quantize="int8", **load)}
    found = {name: {"mca": [], "anchored": [], "differs": []} for name in others}
    for request, token_ids in zip(requests, replies, strict=True):
        job = exact.frontend.prepare(request)
        truth = predictions_along(exact, job, token_ids)
        true_sets = plausible_sets(job.contrast, truth[0])
        expected = steered(job.contrast, *truth, true_sets)
        for name, llm in others.items():
            rounded = predictions_along(llm, job, token_ids)
            found[name]["differs"].append((plausible_sets(job.contrast, rounded[0])[0] != true_sets[0]).any(-1).float())
            for rule, q in steered(job.contrast, *rounded, true_sets).items():
                found[name][rule].append((expected[rule].exp() * (expected[rule] - q)).nansum(-1))
    means = {name: [torch.cat(each).mean().item() for each in lists.values()] for name, lists in found.items()}
    rows = [
        [name, f"{mca:.4f}", f"{anchored:.4f}", f"{differs:.1%}"] for name, (mca, anchored, differs) in means.items()
    ]
    header = ["", "KL under mca, nats", "KL under anchored, nats", "steps whose plausible set differs"]
    table(f"Against float32, over {sum(map(len, replies))} steps", header, rows)
    targets.at_most("int8: KL from float32, nats", means["int8"][:1], 0.05)
