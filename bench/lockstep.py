"""What the peers share: the same contexts as ours, and the default rule on a shortlist of tokens."""

import math
import time

import torch
from transformers import AutoTokenizer

from bench.workload import Timing
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.topic import word_openings
from counterpoint.protocol.job import DEFAULT_ALPHA, DEFAULT_STRENGTH, STEERED_SAMPLING
from counterpoint.steering import rules

LOG_ALPHA = math.log(DEFAULT_ALPHA)


class Steerer:
    """One request's state under `anchored`."""

    def __init__(self, task, tokenizer):
        weights = torch.tensor(list(task.preference.values()))
        self.shares, self.eos_id, self.position = weights / weights.sum(), tokenizer.eos_token_id, 0
        self.topic = torch.zeros(len(tokenizer), dtype=torch.bool)
        self.topic[list(word_openings(task.messages[-1]["content"], tokenizer.backend_tokenizer))] = True

    def distribution(self, logits):
        """Plausible token ids and their probabilities, from the request's rows: the experts, then the adversaries."""
        experts, adversaries = logits.chunk(2)
        experts = experts.float().log_softmax(-1)
        peaks = experts.amax(-1, keepdim=True)
        plausible = experts >= peaks + rules.top_a(LOG_ALPHA, peaks)
        ids = plausible.any(0).nonzero()[:, 0]
        anchors, position = experts[:, ids].where(plausible[:, ids], -torch.inf), torch.tensor(self.position)
        log_ratios = experts[:, ids] - adversaries[:, ids]
        own = rules.anchored(anchors, log_ratios, DEFAULT_STRENGTH, position, self.topic[ids], ids == self.eos_id)
        return ids, self.shares @ own.exp()

    def sample(self, logits):
        token = draw(*self.distribution(logits))
        self.position, self.topic[token] = self.position + 1, False
        return token


def draw(ids, probs):
    ranked, order = probs.sort(descending=True)
    return ids[order[torch.multinomial(ranked * (ranked.cumsum(0) - ranked < STEERED_SAMPLING.top_p), 1)]]


class Peer:
    """A subclass gives `start(contexts)` and `advance(tokens)`, each returning one row of logits per context."""

    def __init__(self, model, threads):
        torch.set_num_threads(threads)
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.objectives = Registry().catalog.objectives

    def context(self, prompt, messages):
        conversation = [{"role": "system", "content": prompt}, *messages]
        return self.tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)

    def system_prompts(self, task):
        chosen = [self.objectives[name] for name in task.preference]
        return [each.expert for each in chosen] + [each.adversary for each in chosen]

    def contexts(self, task):
        return [self.context(prompt, task.messages) for prompt in self.system_prompts(task)]

    def sampler(self, task):
        return Steerer(task, self.tokenizer).sample

    def tune(self, tasks):
        """Warm up, and choose the fastest settings for this load. Returns a note on the choice."""
        self.run(tasks)
        return ""

    @torch.inference_mode()
    def run(self, tasks):
        timing = Timing(time.perf_counter(), tokens=tasks[0].tokens)
        samplers, rows = list(map(self.sampler, tasks)), len(self.system_prompts(tasks[0]))
        logits = self.start([context for task in tasks for context in self.contexts(task)])
        while True:
            tokens = torch.cat([sample(own) for sample, own in zip(samplers, logits.split(rows), strict=True)])
            timing.arrivals.append(time.perf_counter())
            if len(timing.arrivals) == timing.tokens:
                return [timing] * len(tasks)
            logits = self.advance(tokens.repeat_interleave(rows))

    @torch.inference_mode()
    def first_token(self, task):
        ids, probs = Steerer(task, self.tokenizer).distribution(self.start(self.contexts(task)))
        return {self.tokenizer.decode(token): prob for token, prob in zip(ids.tolist(), probs.tolist(), strict=True)}
