"""How the contexts' next-token distributions become one.

Log-probabilities are [requests, objectives, tokens], and weights [requests, objectives, 1].
"""

import torch
from torch import Tensor

from counterpoint.job import Rule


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


def repetition_bias(logits: Tensor, penalty: Tensor) -> Tensor:
    """What transformers' repetition penalty would add to these logits."""
    return torch.where(logits < 0, logits * penalty, logits / penalty) - logits
