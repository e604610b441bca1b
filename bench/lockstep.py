"""What the peers share: the same contexts as ours, and the `mca` rule written for speed."""

import time

import torch
from transformers import AutoTokenizer

from bench.workload import Timing
from counterpoint.objectives.registry import Registry

ALPHA, TOP_P = 0.1, 0.95


def steer(logits, weights):
    """Plausible token ids and their probabilities, from one request's rows: the experts, then the adversaries."""
    experts, adversaries = logits.float().log_softmax(-1).chunk(2)
    mixture = weights @ experts.exp()
    ids = (mixture >= ALPHA * mixture.max()).nonzero()[:, 0]
    scores = weights @ (experts[:, ids] - adversaries[:, ids]).exp()
    return ids, scores / scores.sum()


def sample(ids, probs):
    ranked, order = probs.sort(descending=True)
    return ids[order[torch.multinomial(ranked * (ranked.cumsum(0) - ranked < TOP_P), 1)]]


class Peer:
    """A subclass gives `start(contexts)` and `advance(tokens)`, each returning one row of logits per context."""

    def __init__(self, model, threads):
        torch.set_num_threads(threads)
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.objectives = Registry().catalog.objectives

    def context(self, prompt, messages):
        conversation = [{"role": "system", "content": prompt}, *messages]
        return self.tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)

    def contexts(self, task):
        chosen = [self.objectives[name] for name in task.preference]
        prompts = [each.expert for each in chosen] + [each.adversary for each in chosen]
        return [self.context(prompt, task.messages) for prompt in prompts]

    def tune(self, tasks):
        """Warm up, and choose the fastest settings for this load. Returns a note on the choice."""
        self.run(tasks)
        return ""

    @torch.inference_mode()
    def run(self, tasks):
        timing = Timing(time.perf_counter(), tokens=tasks[0].tokens)
        weights = [_shares(task) for task in tasks]
        rows = 2 * len(weights[0])
        logits = self.start([context for task in tasks for context in self.contexts(task)])
        while True:
            tokens = torch.cat([sample(*steer(*each)) for each in zip(logits.split(rows), weights, strict=True)])
            timing.arrivals.append(time.perf_counter())
            if len(timing.arrivals) == timing.tokens:
                return [timing] * len(tasks)
            logits = self.advance(tokens.repeat_interleave(rows))

    @torch.inference_mode()
    def first_token(self, task):
        ids, probs = steer(self.start(self.contexts(task)), _shares(task))
        return {self.tokenizer.decode(token): prob for token, prob in zip(ids.tolist(), probs.tolist(), strict=True)}


def _shares(task):
    weights = torch.tensor(list(task.preference.values()))
    return weights / weights.sum()
