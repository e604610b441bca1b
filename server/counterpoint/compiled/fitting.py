"""Fits a map by ridge regression, and measures it against the exact rule."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from counterpoint.protocol.job import DEFAULT_ALPHA, DEFAULT_STRENGTH
from counterpoint.steering import rules
from counterpoint.steering.contrast_map import ContrastMap

ToLogits = Callable[[Tensor], Tensor]

_RIDGE = 0.3  # times the Gram matrix's mean diagonal
_RANK = 128
_OPENING_TOKENS, _OPENING_WEIGHT = 4, 4.0  # there are few of them, and the rest of a reply follows their lead
_CHECKED_TOKENS = 256  # the expert's likeliest, which hold nearly all of its plausible set
_ROWS_AT_ONCE = 64


class States(NamedTuple):
    """Last hidden states along replies, [tokens, width]."""

    experts: Tensor
    adversaries: Tensor
    companions: Tensor  # under the other prompts that a map will meet
    positions: Tensor  # [tokens], in the reply


class Factors(NamedTuple):
    """The expert's hidden state less the adversary's is about `(hidden_state @ encoder + offset) @ basis`."""

    encoder: Tensor
    offset: Tensor
    basis: Tensor

    def to_map(self, to_logits: ToLogits, like: Tensor) -> ContrastMap:
        """The output layer is applied to the basis once, here, and so at no step."""
        encoder, offset, basis = (each.to(like) for each in self)
        bias = to_logits(torch.zeros_like(basis[:1]))
        return ContrastMap(encoder, offset, (to_logits(basis) - bias).T.to(like).contiguous())


def fit(training: States, held_out: States, to_logits: ToLogits) -> tuple[Factors, float]:
    """The map, and its fidelity: how far it moves held-out tokens along the true contrast, over the exact rule."""
    factors = _regress(training)
    contrast_map = factors.to_map(to_logits, held_out.experts)
    experts, true, predicted = _plausible_contrasts(held_out, contrast_map, to_logits)
    # Regression shrinks what it is unsure of, which would leave a strength weaker than under the exact rule.
    scale = float((_mean_spread(true, experts) / _mean_spread(predicted, experts)).nan_to_num(0, 0))
    positions = held_out.positions[:, None]
    fidelity = _push(experts, scale * predicted, true, positions) / _push(experts, true, true, positions)
    scaled = Factors(scale * factors.encoder, scale * factors.offset, factors.basis)
    return scaled, float(fidelity.nan_to_num(0, 0, 0))


def _regress(states: States) -> Factors:
    inputs = torch.cat([states.experts, states.companions]).float()
    targets = (states.experts.float() - states.adversaries.float()).repeat(2, 1)
    weights = torch.where(states.positions < _OPENING_TOKENS, _OPENING_WEIGHT, 1.0).repeat(2)
    input_mean, target_mean = (weights @ each / weights.sum() for each in (inputs, targets))
    centred = inputs - input_mean
    weighted = centred.T * weights
    gram = weighted @ centred
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
    matrix = torch.linalg.solve(gram, weighted @ (targets - target_mean))
    # Only the directions in which the predictions are largest are kept.
    predictions = centred @ matrix + target_mean
    basis = torch.linalg.eigh(predictions.T @ predictions).eigenvectors[:, -_RANK:]
    return Factors(matrix @ basis, (target_mean - input_mean @ matrix) @ basis, basis.T.contiguous())


def _plausible_contrasts(states: States, contrast_map: ContrastMap, to_logits: ToLogits) -> list[Tensor]:
    """The expert's log-probabilities within its plausible set, the true contrast and the predicted one."""
    chunks = []
    for experts, adversaries in zip(*(each.split(_ROWS_AT_ONCE) for each in states[:2]), strict=True):
        all_log_probs = to_logits(experts).float().log_softmax(dim=-1)
        log_probs, token_ids = all_log_probs.topk(min(_CHECKED_TOKENS, all_log_probs.shape[1]))
        true = log_probs - to_logits(adversaries).gather(1, token_ids)
        log_alpha = rules.top_a(torch.tensor(DEFAULT_ALPHA).log(), log_probs[:, :1])
        anchors = log_probs.where(rules.plausible(log_probs, log_alpha), -torch.inf).log_softmax(dim=-1)
        chunks.append((anchors, true, contrast_map.contrasts(experts, None).gather(1, token_ids).float()))
    return [torch.cat(each) for each in zip(*chunks, strict=True)]


def _mean_spread(contrasts: Tensor, experts: Tensor) -> Tensor:
    return rules.centre(contrasts, experts.exp())[1].sqrt().mean()


def _push(experts: Tensor, contrasts: Tensor, true: Tensor, positions: Tensor) -> Tensor:
    """By how much steering with these contrasts raises the expected true one."""
    none_kept = torch.tensor(False, device=experts.device)
    steered = rules.anchored(experts, contrasts, torch.tensor(DEFAULT_STRENGTH), positions, none_kept, none_kept)
    return (steered.exp() * rules.bounded(true, experts.exp())).sum()
