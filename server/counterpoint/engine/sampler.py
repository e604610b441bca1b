"""Applies each request's steering and sampling settings to a step's logits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from counterpoint.engine.generation import Generation, Sampled
from counterpoint.engine.transfer import Download, upload
from counterpoint.steering import rules, sampling


class Draw(NamedTuple):
    generation: Generation
    first_row: int  # of its contexts, in the step's logits
    uniform: float


class Samples:
    """A step's tokens. They stay on the device for the next step while one copy travels to the host."""

    def __init__(self, draws: Sequence[Draw], logits: Tensor) -> None:
        alike: defaultdict[tuple[object, ...], list[Draw]] = defaultdict(list)
        for draw in draws:
            contrast = draw.generation.job.contrast
            alike[contrast.rule, len(contrast.weights), contrast.alpha > 0].append(draw)
        self.generations = [draw.generation for batch in alike.values() for draw in batch]
        log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)
        tables = [_sample(batch, logits, log_probs) for batch in alike.values()]
        self.token_ids = torch.cat([table[:, 0] for table in tables]).int()
        self._shapes = [
            (len(batch), table.shape[1], _top_count(batch)) for batch, table in zip(alike.values(), tables, strict=True)
        ]
        self._download = Download(torch.cat([table.flatten() for table in tables]))

    def read(self) -> list[Sampled]:
        """Wait for the copy. The results are in the order of `generations`."""
        values, start = self._download.result(), 0
        results: list[Sampled] = []
        for rows, width, top_count in self._shapes:
            for _ in range(rows):
                token_id, logprob, *rest = values[start : start + width]
                wanted = self.generations[len(results)].job.sampling.top_logprobs
                pairs = zip(rest[:wanted], rest[top_count:], strict=False)
                top = [(int(other), its_logprob) for other, its_logprob in pairs if its_logprob > -math.inf]
                results.append(Sampled(int(token_id), logprob, top, rest[2 * top_count :]))
                start += width
        return results


def _top_count(draws: Sequence[Draw]) -> int:
    return max(draw.generation.job.sampling.top_logprobs for draw in draws)


class _Settings(NamedTuple):
    """One row per request."""

    log_alpha: Tensor
    strength: Tensor
    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    min_p: Tensor
    uniform: Tensor
    weights: Tensor
    experts: Tensor  # rows of the logits
    adversaries: Tensor


def _upload_settings(draws: Sequence[Draw], logits: Tensor) -> _Settings:
    rows = []
    for generation, first_row, uniform in draws:
        contrast, options = generation.job.contrast, generation.job.sampling
        log_alpha = math.log(contrast.alpha) if contrast.alpha else -math.inf
        top_k = options.top_k if options.top_k > 0 else logits.shape[1]
        scalars = (log_alpha, contrast.strength, options.temperature, top_k, options.top_p, options.min_p, uniform)
        rows.append([*scalars, *contrast.weights, *(first_row + i for i in contrast.experts + contrast.adversaries)])
    sizes = [1] * len(scalars) + [len(contrast.weights), len(contrast.experts), len(contrast.adversaries)]
    *columns, weights, experts, adversaries = upload(rows, torch.float32, logits.device).split(sizes, dim=1)
    return _Settings._make([*columns, weights[:, :, None], experts.long(), adversaries.long()])


def _sample(draws: Sequence[Draw], logits: Tensor, log_probs: Tensor) -> Tensor:
    """Sample for requests with one rule and number of objectives.

    Each row of the result: the token, its log-probability, the top tokens, theirs, and the token's log-ratios.
    """
    contrast, settings = draws[0].generation.job.contrast, _upload_settings(draws, logits)
    experts = log_probs.index_select(0, settings.experts.flatten()).unflatten(0, settings.experts.shape)
    mixture = rules.mix(experts, settings.weights)
    bias = _bias(draws, logits, settings)
    plausible = rules.plausible(mixture if bias is None else mixture + bias, settings.log_alpha)

    top_count = _top_count(draws)
    token_ids = torch.arange(logits.shape[1], device=logits.device).expand_as(mixture)
    if contrast.alpha and logits.is_cpu:  # few tokens are plausible, but on a GPU counting them would stall
        token_ids, plausible = _shortlist(plausible, top_count)
        mixture, bias = mixture.gather(1, token_ids), None if bias is None else bias.gather(1, token_ids)
    log_ratios = _log_ratios(log_probs, settings, token_ids)
    scores = rules.score(contrast.rule, mixture, log_ratios, settings.weights, settings.strength)
    steered = torch.where(plausible, scores if bias is None else scores + bias, -torch.inf).log_softmax(dim=-1)

    chosen = _choose(draws, steered, settings)
    chosen_id = token_ids.gather(1, chosen)
    top = steered.topk(top_count)
    trace = _log_ratios(log_probs, settings, chosen_id)[:, :, 0]
    return torch.cat([chosen_id, steered.gather(1, chosen), token_ids.gather(1, top.indices), top.values, trace], dim=1)


def _shortlist(plausible: Tensor, least_width: int) -> tuple[Tensor, Tensor]:
    """Each row's plausible token ids in order, padded to one width, and which entries are real."""
    rows, ids = map(torch.from_numpy, divmod(plausible.numpy().ravel().nonzero()[0], plausible.shape[1]))
    counts = rows.bincount(minlength=len(plausible))
    real = torch.arange(max(int(counts.max()), least_width, 1)) < counts[:, None]
    return torch.zeros_like(real, dtype=torch.long).masked_scatter_(real, ids), real


def _log_ratios(log_probs: Tensor, settings: _Settings, token_ids: Tensor) -> Tensor:
    """[requests, objectives, tokens]; with no adversaries, there are no objectives."""
    experts, columns = settings.experts[:, : settings.adversaries.shape[1], None], token_ids[:, None, :]
    return log_probs[experts, columns] - log_probs[settings.adversaries[:, :, None], columns]


def _choose(draws: Sequence[Draw], log_probs: Tensor, settings: _Settings) -> Tensor:
    options = [draw.generation.job.sampling for draw in draws]
    greedy = [each.temperature < sampling.GREEDY_BELOW for each in options]
    if all(greedy):
        return log_probs.argmax(dim=-1, keepdim=True)
    probs = sampling.temper(log_probs, settings.temperature)
    floor = settings.min_p * probs.amax(dim=-1, keepdim=True)
    if any(each.top_k > 0 or each.top_p < 1 for each in options):
        width = sampling.truncation_width(probs, settings.top_k, settings.top_p) if probs.is_cpu else probs.shape[1]
        floor = floor.maximum(sampling.truncation_floor(probs, settings.top_k, settings.top_p, width))
    drawn = sampling.draw(probs, floor, settings.uniform)
    if any(greedy):
        return torch.where(settings.temperature < sampling.GREEDY_BELOW, log_probs.argmax(dim=-1, keepdim=True), drawn)
    return drawn


def _bias(draws: Sequence[Draw], logits: Tensor, settings: _Settings) -> Tensor | None:
    """logit_bias and the penalties, [requests, tokens]; None if no request has any."""
    added: list[tuple[int, int, float]] = []
    repeated: list[tuple[int, int, float]] = []
    for row, (generation, _, _) in enumerate(draws):
        options = generation.job.sampling
        added += [(row, token_id, amount) for token_id, amount in options.logit_bias.items()]
        if options.presence_penalty or options.frequency_penalty:
            presence, frequency = options.presence_penalty, options.frequency_penalty
            added += [(row, token_id, -presence - frequency * count) for token_id, count in generation.counts.items()]
        if options.repetition_penalty != 1:
            repeated += [(row, token_id, options.repetition_penalty) for token_id in generation.seen]
    if not added and not repeated:
        return None

    entries = upload(added + repeated, torch.float32, logits.device)
    rows, token_ids, amounts = entries[:, 0].long(), entries[:, 1].long(), entries[:, 2]
    if repeated:  # it scales a logit, so it needs one: the experts' weighted mean, which for one context is its own
        tail = slice(len(added), None)
        expert_logits = logits[settings.experts[rows[tail]], token_ids[tail, None]]
        mean_logits = (expert_logits * settings.weights[rows[tail], :, 0]).sum(dim=1)
        amounts[tail] = rules.repetition_bias(mean_logits, amounts[tail])
    bias = torch.zeros(len(draws), logits.shape[1], device=logits.device)
    bias.view(-1).index_add_(0, rows * logits.shape[1] + token_ids, amounts)
    return bias
