"""How the contexts' next-token distributions become one.

Log-probabilities are [requests, objectives, tokens], and weights [requests, objectives, 1].
"""

import torch
from torch import Tensor

from counterpoint.protocol.job import Rule


def mix(log_probs: Tensor, weights: Tensor) -> Tensor:
    """log sum_i w_i p_i"""
    if log_probs.shape[1] == 1:
        return log_probs[:, 0]
    return torch.logsumexp(log_probs + weights.log(), dim=1)


def plausible(biased_mixture: Tensor, log_alpha: Tensor) -> Tensor:
    """The tokens that the experts find at least alpha times as likely as their favourite."""
    return biased_mixture >= biased_mixture.amax(dim=-1, keepdim=True) + log_alpha


def score(rule: Rule, mixture: Tensor, log_ratios: Tensor, weights: Tensor, strength: Tensor) -> Tensor:
    """Each token's score before any bias, from `log_ratios` = log p+ - log p-."""
    match rule:
        case "mca":
            return mix(log_ratios, weights)
        case "anchored":
            return mixture + strength * (weights * log_ratios).sum(dim=1)
        case "ensemble":
            return mixture


def never_delay_stopping(scores: Tensor, mixture: Tensor, is_stop: Tensor) -> Tensor:
    """Give each stop token at least the odds against going on that the experts give it.

    An adversary that is terse, or merely less sure of itself, would otherwise keep a finished reply going.
    `scores` are -inf outside the plausible set.
    """
    possible = scores > -torch.inf
    contrasted, plain = (
        torch.where(possible & ~is_stop, each, -torch.inf).logsumexp(dim=-1, keepdim=True) for each in (scores, mixture)
    )
    lift = (contrasted - plain).nan_to_num(0)  # not a number where only stop tokens are plausible
    return torch.where(possible & is_stop, scores.maximum(mixture + lift), scores)


def repetition_bias(logits: Tensor, penalty: Tensor) -> Tensor:
    """What transformers' repetition penalty would add to these logits."""
    return torch.where(logits < 0, logits * penalty, logits / penalty) - logits
