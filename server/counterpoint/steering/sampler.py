"""Applies each request's steering and sampling settings to a step's logits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from counterpoint.engine.generation import Generation, Sampled
from counterpoint.kernels.transfer import Download, is_on_host, upload
from counterpoint.steering import rules, sampling
from counterpoint.steering.predictions import Predictions

_MOST_AT_ONCE = 64  # bounds the memory that whole-vocabulary intermediates take


class Draw(NamedTuple):
    generation: Generation
    first_row: int  # of its contexts, in the step's logits


class Samples:
    """A step's tokens. They stay on the device for the next step while one copy travels to the host."""

    def __init__(self, draws: Sequence[Draw], predictions: Predictions) -> None:
        alike: defaultdict[tuple[object, ...], list[Draw]] = defaultdict(list)
        for draw in draws:
            contrast = draw.generation.job.contrast
            alike[contrast.rule, len(contrast.weights), contrast.alpha > 0].append(draw)
        batches = [
            each[at : at + _MOST_AT_ONCE] for each in alike.values() for at in range(0, len(each), _MOST_AT_ONCE)
        ]
        self.generations = [draw.generation for batch in batches for draw in batch]
        tables = [_sample(batch, predictions) for batch in batches]
        self.token_ids = torch.cat([table[:, 0] for table in tables]).int()
        self._shapes = [
            (len(batch), table.shape[1], _top_count(batch)) for batch, table in zip(batches, tables, strict=True)
        ]
        self._download = Download(torch.cat([table.flatten() for table in tables]))

    def read(self) -> list[Sampled]:
        """Wait for the copy. The results are in the order of `generations`."""
        values, start = self._download.result(), 0
        results: list[Sampled] = []
        for rows, width, top_count in self._shapes:
            for _ in range(rows):
                row, count = values[start : start + width], 1 + top_count
                (token_id, logprob), *top = zip(map(int, row[:count]), row[count:], strict=False)
                wanted = self.generations[len(results)].job.sampling.top_logprobs
                possible = [pair for pair in top[:wanted] if pair[1] > -math.inf]
                results.append(Sampled(token_id, logprob, possible, row[2 * count :]))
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
    for generation, first_row in draws:
        contrast, options = generation.job.contrast, generation.job.sampling
        log_alpha = math.log(contrast.alpha) if contrast.alpha else -math.inf
        top_k = options.top_k if options.top_k > 0 else logits.shape[1]
        scalars = (
            log_alpha,
            contrast.strength,
            options.temperature,
            top_k,
            options.top_p,
            options.min_p,
            generation.uniform,
        )
        rows.append([*scalars, *contrast.weights, *(first_row + i for i in contrast.experts + contrast.adversaries)])
    sizes = [1] * len(scalars) + [len(contrast.weights), len(contrast.experts), len(contrast.adversaries)]
    *columns, weights, experts, adversaries = upload(rows, torch.float32, logits.device).split(sizes, dim=1)
    return _Settings._make([*columns, weights[:, :, None], experts.long(), adversaries.long()])


def _sample(draws: Sequence[Draw], predictions: Predictions) -> Tensor:
    """Sample for requests with one rule and number of objectives.

    Each row of the result: the token and the top tokens, their log-probabilities, and the token's log-ratios.
    """
    contrast, settings = draws[0].generation.job.contrast, _upload_settings(draws, predictions.logits)
    bias, top_count = _bias(draws, predictions.logits, settings), _top_count(draws)
    token_ids = None
    if contrast.alpha and is_on_host(predictions.logits):
        token_ids, real = predictions.shortlist(settings.experts, settings.weights, settings.log_alpha, bias, top_count)
        bias = torch.where(real, 0.0 if bias is None else bias.gather(1, token_ids), -torch.inf)

    experts = predictions.log_probs(settings.experts, token_ids)
    log_ratios = experts[:, : len(contrast.adversaries)] - predictions.log_probs(settings.adversaries, token_ids)
    mixture = rules.mix(experts, settings.weights)
    scores = rules.score(contrast.rule, mixture, log_ratios, settings.weights, settings.strength)
    if bias is not None:
        mixture, scores = mixture + bias, scores + bias
    if contrast.alpha:
        scores = torch.where(rules.plausible(mixture, settings.log_alpha), scores, -torch.inf)
    if contrast.rule == "anchored":
        scores = rules.never_delay_stopping(scores, mixture, _is_stop(draws[0].generation.eos_ids, token_ids, scores))
    steered = scores.log_softmax(dim=-1)

    chosen = _choose(draws, steered, settings)
    columns = torch.cat([chosen, steered.topk(top_count).indices], dim=1) if top_count else chosen
    trace = log_ratios.take_along_dim(chosen[:, None], dim=2)[:, :, 0]
    ids = columns if token_ids is None else token_ids.gather(1, columns)
    return torch.cat([ids, steered.gather(1, columns), trace], dim=1)


def _is_stop(eos_ids: Sequence[int], token_ids: Tensor | None, scores: Tensor) -> Tensor:
    ids = torch.arange(scores.shape[1], device=scores.device) if token_ids is None else token_ids
    return (ids[..., None] == upload(list(eos_ids), torch.int64, ids.device)).any(dim=-1)


def _choose(draws: Sequence[Draw], log_probs: Tensor, settings: _Settings) -> Tensor:
    options = [draw.generation.job.sampling for draw in draws]
    greedy = [each.temperature < sampling.GREEDY_BELOW for each in options]
    if all(greedy):
        return log_probs.argmax(dim=-1, keepdim=True)
    probs = sampling.temper(log_probs, settings.temperature)
    floor = settings.min_p * probs.amax(dim=-1, keepdim=True)
    if any(each.top_k > 0 or each.top_p < 1 for each in options):
        width = (
            sampling.truncation_width(probs, settings.top_k, settings.top_p) if is_on_host(probs) else probs.shape[1]
        )
        floor = floor.maximum(sampling.truncation_floor(probs, settings.top_k, settings.top_p, width))
    drawn = sampling.draw(probs, floor, settings.uniform)
    if any(greedy):
        return torch.where(settings.temperature < sampling.GREEDY_BELOW, log_probs.argmax(dim=-1, keepdim=True), drawn)
    return drawn


def _bias(draws: Sequence[Draw], logits: Tensor, settings: _Settings) -> Tensor | None:
    """logit_bias, the penalties and the grammars, [requests, tokens]; None if no request has any."""
    bias, size = _penalties(draws, logits, settings), logits.shape[1]
    for row, (generation, _) in enumerate(draws):
        if allowed := generation.allowed_tokens():
            bias = torch.zeros(len(draws), size, device=logits.device) if bias is None else bias
            forbidden = np.frombuffer(allowed, np.uint8, size) == 0
            bias[row].masked_fill_(upload(forbidden, torch.bool, logits.device), -torch.inf)
    return bias


def _penalties(draws: Sequence[Draw], logits: Tensor, settings: _Settings) -> Tensor | None:
    added: list[tuple[int, int, float]] = []
    repeated: list[tuple[int, int, float]] = []
    for row, (generation, _) in enumerate(draws):
        options = generation.job.sampling
        added += [(row, token_id, amount) for token_id, amount in options.logit_bias.items()]
        if options.presence_penalty or options.frequency_penalty:
            presence, frequency = options.presence_penalty, options.frequency_penalty
            added += [(row, token_id, -presence - frequency * count) for token_id, count in generation.counts.items()]
        if options.repetition_penalty != 1:
            repeated += [
                (row, token_id, options.repetition_penalty)
                for token_id in {*generation.job.conversation, *generation.counts}
            ]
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
