"""How the contexts' next-token distributions become one.

Log-probabilities are [requests, objectives, tokens], and weights [requests, objectives, 1].
"""

import torch
from torch import Tensor

_SPREAD_LIMIT = 0.5  # nats
_ONSET_TOKENS = 16
_TOPIC_BONUS = 0.5  # nats for each unit of strength


def mix(log_probs: Tensor, weights: Tensor) -> Tensor:
    """log sum_i w_i p_i"""
    if log_probs.shape[1] == 1:
        return log_probs[:, 0]
    return torch.logsumexp(log_probs + weights.log(), dim=1)


def plausible(log_probs: Tensor, log_alpha: Tensor) -> Tensor:
    """The tokens that are at least alpha times as likely as the favourite."""
    return log_probs >= log_probs.amax(dim=-1, keepdim=True) + log_alpha


def top_a(log_alpha: Tensor, log_peaks: Tensor) -> Tensor:
    """An alpha that falls with the favourite's probability: the less sure an expert is, the more is plausible."""
    return log_alpha + log_peaks


def anchored(
    experts: Tensor, log_ratios: Tensor, strength: Tensor, position: Tensor, is_topic: Tensor, is_stop: Tensor
) -> Tensor:
    """Each objective's own steered distribution. `experts` are -inf outside their plausible sets.

    Mixing these, rather than summing the contrasts, leaves every objective its share: none can veto another's tokens.
    """
    anchors = experts.log_softmax(dim=-1)
    probs = anchors.exp()
    # The first words decide whether a reply answers at all, so they are mostly left to the expert.
    onset = ((position + 1) / _ONSET_TOKENS).clamp(max=1)
    scores = anchors + strength * onset * bounded(log_ratios, probs)
    # The adversary expects the question's words as much as the expert does, so contrast would drift off the subject.
    # They are favoured only as far as the wording is open, which leaves a fact as the expert has it.
    openness = 1 - probs.amax(dim=-1, keepdim=True)
    scores = _keep_odds(scores, anchors + strength * _TOPIC_BONUS * openness * is_topic, is_topic)
    # An adversary that is terse, or merely less sure of itself, would keep a finished reply going.
    return _keep_odds(scores, anchors, is_stop).log_softmax(dim=-1)


def bounded(log_ratios: Tensor, probs: Tensor) -> Tensor:
    """Leave a faint contrast as it is, and scale a strong one down until its spread is within the limit.

    So a strength means about the same for any pair and model.
    """
    centred, variance = centre(log_ratios, probs)
    return centred * (1 + variance / _SPREAD_LIMIT**2).rsqrt()


def centre(log_ratios: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    """The log-ratios less their mean, and their variance."""
    centred = log_ratios - (probs * log_ratios).sum(dim=-1, keepdim=True)
    return centred, (probs * centred.square()).sum(dim=-1, keepdim=True)


def against_repeats(contrasts: Tensor, experts: Tensor, is_repeat: Tensor) -> Tensor:
    """A token that repeats a phrase gets the lowest contrast of any that is plausible.

    An adversary learns a reply's phrases as they come, and so stops favouring them. A map would go on, into a loop.
    """
    lowest = contrasts.masked_fill(experts == -torch.inf, torch.inf).amin(dim=-1, keepdim=True)
    return torch.where(is_repeat, lowest, contrasts)


def as_log_ratios(contrasts: Tensor, experts: Tensor) -> Tensor:
    """Contrasts lack a constant. This one gives the adversary as much of the plausible set as the expert has."""
    return contrasts + (experts.log_softmax(dim=-1) - contrasts).logsumexp(dim=-1, keepdim=True)


def _keep_odds(scores: Tensor, anchors: Tensor, is_kept: Tensor) -> Tensor:
    """Give each kept token at least the odds against all the others that `anchors` give it."""
    contrasted, plain = (
        each.masked_fill(is_kept, -torch.inf).logsumexp(dim=-1, keepdim=True) for each in (scores, anchors)
    )
    lift = (contrasted - plain).nan_to_num(0)  # not a number where only kept tokens are plausible
    return torch.where(is_kept, scores.maximum(anchors + lift), scores)


def repetition_bias(logits: Tensor, penalty: Tensor) -> Tensor:
    """What transformers' repetition penalty would add to these logits."""
    return torch.where(logits < 0, logits * penalty, logits / penalty) - logits
