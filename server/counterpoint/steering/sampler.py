"""Applies each request's steering and sampling settings to a step's logits."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from counterpoint.kernels.transfer import Download, is_on_host, upload
from counterpoint.protocol.job import RULES_WITH_STRENGTH, Contrast, Job
from counterpoint.protocol.step import ChoiceRows
from counterpoint.steering import rules, sampling
from counterpoint.steering.contrast_map import ContrastMap, predict_contrasts
from counterpoint.steering.predictions import OutputLayer, Predictions

_MOST_AT_ONCE = 64  # bounds the memory that whole-vocabulary intermediates take


class SamplerInput(NamedTuple):
    """All that decides one choice's next token, besides the logits."""

    job: Job
    rows: ChoiceRows
    uniform: float
    position: int  # in the reply
    token_counts: Mapping[int, int]  # in the reply so far
    allowed_tokens: bytes | None = None  # one byte a token, zero where a grammar forbids it
    forced_token: int | None = None  # is taken in place of a draw, and keeps its own log-probability
    maps: Sequence[ContrastMap] = ()
    repeats: Collection[int] = ()  # with maps: the tokens that would repeat a phrase of the reply


class SampledToken(NamedTuple):
    token_id: int
    logprob: float
    top: Sequence[tuple[int, float]] = ()
    log_ratios: Sequence[float] = ()


class SamplerOutput(Protocol):
    order: list[int]  # the index of the input that each result answers
    token_ids: Tensor  # each result's last token, on the device

    def read(self) -> list[list[SampledToken]]:
        """Each result's tokens: the part of its draft that held, and one more."""


Sampler = Callable[[Sequence[SamplerInput], Tensor, OutputLayer, Sequence[int]], SamplerOutput]


def sample(
    inputs: Sequence[SamplerInput], hidden_states: Tensor, output_layer: OutputLayer, eos_ids: Sequence[int]
) -> SamplerOutput:
    """One token for each input, from its first rows."""
    inputs, predictions = _predict(inputs, hidden_states, output_layer)
    alike: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
    for index, each in enumerate(inputs):
        contrast = each.job.contrast
        alike[contrast.rule, len(contrast.weights), contrast.alpha > 0, contrast.trace].append(index)
    order, batches = [], []
    for indexes in alike.values():
        order += indexes
        for start in range(0, len(indexes), _MOST_AT_ONCE):
            batches.append([inputs[index] for index in indexes[start : start + _MOST_AT_ONCE]])
    return _Tables(order, batches, [_sample_batch(batch, predictions, eos_ids) for batch in batches])


def _adversaries_only_rank(contrast: Contrast, hidden_states: Tensor) -> bool:
    """Whether the adversaries are read only at a shortlist of tokens, and their normalisers cancel."""
    cancels = contrast.rule == "anchored" or len(contrast.adversaries) == 1
    return cancels and contrast.alpha > 0 and not contrast.trace and is_on_host(hidden_states)


def _predict(
    inputs: Sequence[SamplerInput], hidden_states: Tensor, output_layer: OutputLayer
) -> tuple[Sequence[SamplerInput], Predictions]:
    """The rows that need all their logits move to the front, and the inputs are renumbered to match."""
    ranking = {
        each.rows.first_rows[index]
        for each in inputs
        if _adversaries_only_rank(contrast := each.job.contrast, hidden_states)
        for index in contrast.adversaries
        if index not in contrast.experts
    }
    if not ranking:
        return inputs, Predictions(output_layer, hidden_states)
    order = sorted(range(len(hidden_states)), key=ranking.__contains__)
    places: dict[int | None, int] = {row: place for place, row in enumerate(order)}
    moved = [each.rows._replace(first_rows=tuple(map(places.get, each.rows.first_rows))) for each in inputs]
    renumbered = [each._replace(rows=rows) for each, rows in zip(inputs, moved, strict=True)]
    return renumbered, Predictions(output_layer, hidden_states[order], len(order) - len(ranking))


class _Tables:
    """The tokens stay on the device for the next step, while one copy of all results travels to the host."""

    def __init__(self, order: list[int], batches: list[list[SamplerInput]], tables: list[Tensor]) -> None:
        self.order, self._batches = order, batches
        self.token_ids = torch.cat([table[:, 0] for table in tables]).int()
        self._widths = [table.shape[1] for table in tables]
        self._download = Download(torch.cat([table.flatten() for table in tables]))

    def read(self) -> list[list[SampledToken]]:
        values, results = iter(self._download.result()), []
        for batch, width in zip(self._batches, self._widths, strict=True):
            count = 1 + _top_count(batch)
            for each in batch:
                row = list(islice(values, width))
                token_ids, logprobs, log_ratios = row[:count], row[count : 2 * count], row[2 * count :]
                (token_id, logprob), *top = zip(map(int, token_ids), logprobs, strict=True)
                possible = [pair for pair in top[: each.job.sampling.top_logprobs] if pair[1] > -math.inf]
                results.append([SampledToken(token_id, logprob, possible, log_ratios)])
        return results


def _top_count(inputs: Sequence[SamplerInput]) -> int:
    return max(each.job.sampling.top_logprobs for each in inputs)


class _Settings(NamedTuple):
    """One row per request."""

    log_alpha: Tensor
    strength: Tensor
    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    min_p: Tensor
    uniform: Tensor
    position: Tensor
    forced_token: Tensor  # -1 for none
    weights: Tensor
    experts: Tensor  # rows of the logits
    adversaries: Tensor


def _upload_settings(inputs: Sequence[SamplerInput], logits: Tensor) -> _Settings:
    rows = []
    for each in inputs:
        contrast, options = each.job.contrast, each.job.sampling
        log_alpha = math.log(contrast.alpha) if contrast.alpha else -math.inf
        top_k = options.top_k if options.top_k > 0 else logits.shape[1]
        scalars = (
            log_alpha,
            contrast.strength,
            options.temperature,
            top_k,
            options.top_p,
            options.min_p,
            each.uniform,
            each.position,
            -1 if each.forced_token is None else each.forced_token,
        )
        context_rows = [each.rows.first_rows[index] for index in contrast.experts + contrast.adversaries]
        rows.append([*scalars, *contrast.weights, *context_rows])
    sizes = [1] * len(scalars) + [len(contrast.weights), len(contrast.experts), len(contrast.adversaries)]
    *columns, weights, experts, adversaries = upload(rows, torch.float32, logits.device).split(sizes, dim=1)
    return _Settings._make([*columns, weights[:, :, None], experts.long(), adversaries.long()])


def _sample_batch(inputs: Sequence[SamplerInput], predictions: Predictions, eos_ids: Sequence[int]) -> Tensor:
    """Sample for requests with one rule and number of objectives.

    Each row of the result: the token and the top tokens, their log-probabilities, and any trace of the token.
    """
    contrast, settings = inputs[0].job.contrast, _upload_settings(inputs, predictions.logits)
    bias, top_count = _bias(inputs, predictions.logits, settings), _top_count(inputs)
    token_ids, log_alpha = None, settings.log_alpha
    if contrast.rule in RULES_WITH_STRENGTH:
        log_alpha = rules.top_a(log_alpha, predictions.log_peaks(settings.experts, bias))
    if contrast.alpha and is_on_host(predictions.logits):
        mixed_by = None if contrast.rule in RULES_WITH_STRENGTH else settings.weights
        token_ids, real = predictions.shortlist(settings.experts, mixed_by, log_alpha, bias, top_count)
        bias = torch.where(real, 0.0 if bias is None else bias.gather(1, token_ids), -torch.inf)

    experts = predictions.log_probs(settings.experts, token_ids)
    if contrast.maps:
        hidden_states = predictions.hidden_states[settings.experts[:, 0]]
        log_ratios = predict_contrasts([each.maps for each in inputs], hidden_states, token_ids)
    elif token_ids is not None and _adversaries_only_rank(contrast, predictions.hidden_states):
        log_ratios = experts - predictions.logits_at(settings.adversaries, token_ids)
    else:
        log_ratios = experts[:, : len(contrast.adversaries)] - predictions.log_probs(settings.adversaries, token_ids)
    biased = experts if bias is None else experts + bias[:, None]
    match contrast.rule:
        case "anchored" | "compiled":
            anchors = biased.where(rules.plausible(biased, log_alpha[:, :, None]), -torch.inf)
            if any(each.repeats for each in inputs):
                is_repeat = _marked([each.repeats for each in inputs], token_ids, predictions.logits)
                log_ratios = rules.against_repeats(log_ratios, anchors, is_repeat)
            if contrast.maps and contrast.trace:
                log_ratios = rules.as_log_ratios(log_ratios, anchors)
            is_topic = _marked(list(map(_unused_topic, inputs)), token_ids, predictions.logits)
            is_stop = _marked([eos_ids] * len(inputs), token_ids, predictions.logits)
            strength, position = settings.strength[:, None], settings.position[:, None]
            own = rules.anchored(anchors, log_ratios, strength, position, is_topic, is_stop)
            steered = rules.mix(own, settings.weights)
        case "mca" | "ensemble":
            scores = mixture = rules.mix(biased, settings.weights)
            if contrast.rule == "mca":
                scores = rules.mix(log_ratios, settings.weights) + (0 if bias is None else bias)
            if contrast.alpha:
                scores = scores.where(rules.plausible(mixture, log_alpha), -torch.inf)
            steered = scores.log_softmax(dim=-1)

    chosen = _choose(inputs, steered, settings)
    if any(each.forced_token is not None for each in inputs):  # only plain jobs, whose columns are the vocabulary
        chosen = torch.where(settings.forced_token < 0, chosen, settings.forced_token.long())
    columns = torch.cat([chosen, steered.topk(top_count).indices], dim=1) if top_count else chosen
    trace = [log_ratios.take_along_dim(chosen[:, None], dim=2)[:, :, 0]] if contrast.trace else []
    ids = columns if token_ids is None else token_ids.gather(1, columns)
    return torch.cat([ids, steered.gather(1, columns), *trace], dim=1)


def _unused_topic(each: SamplerInput) -> list[int]:
    return [token_id for token_id in each.job.contrast.topic if token_id not in each.token_counts]


def _marked(marked_ids: Sequence[Collection[int]], token_ids: Tensor | None, logits: Tensor) -> Tensor:
    """[requests, 1, tokens]: which of each request's `token_ids`, or of the whole vocabulary, are among its marked."""
    size = logits.shape[1]
    places = [row * size + token_id for row, each in enumerate(marked_ids) for token_id in each]
    marks = torch.zeros(len(marked_ids), size, dtype=torch.bool, device=logits.device)
    marks.view(-1).index_fill_(0, upload(places, torch.int64, logits.device), True)
    return (marks if token_ids is None else marks.gather(1, token_ids))[:, None]


def _choose(inputs: Sequence[SamplerInput], log_probs: Tensor, settings: _Settings) -> Tensor:
    options = [each.job.sampling for each in inputs]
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


def _bias(inputs: Sequence[SamplerInput], logits: Tensor, settings: _Settings) -> Tensor | None:
    """logit_bias, the penalties and the grammars, [requests, tokens]; None if no request has any."""
    bias, size = _penalties(inputs, logits, settings), logits.shape[1]
    for row, each in enumerate(inputs):
        if each.allowed_tokens:
            bias = torch.zeros(len(inputs), size, device=logits.device) if bias is None else bias
            forbidden = np.frombuffer(each.allowed_tokens, np.uint8, size) == 0
            bias[row].masked_fill_(upload(forbidden, torch.bool, logits.device), -torch.inf)
    return bias


def _penalties(inputs: Sequence[SamplerInput], logits: Tensor, settings: _Settings) -> Tensor | None:
    added: list[tuple[int, int, float]] = []
    repeated: list[tuple[int, int, float]] = []
    for row, each in enumerate(inputs):
        options = each.job.sampling
        added += [(row, token_id, amount) for token_id, amount in options.logit_bias.items()]
        if options.presence_penalty or options.frequency_penalty:
            presence, frequency = options.presence_penalty, options.frequency_penalty
            added += [(row, token_id, -presence - frequency * count) for token_id, count in each.token_counts.items()]
        if options.repetition_penalty != 1:
            repeated += [
                (row, token_id, options.repetition_penalty) for token_id in {*each.job.conversation, *each.token_counts}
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
    bias = torch.zeros(len(inputs), logits.shape[1], device=logits.device)
    bias.view(-1).index_add_(0, rows * logits.shape[1] + token_ids, amounts)
    return bias
