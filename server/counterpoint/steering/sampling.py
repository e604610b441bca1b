"""From a distribution to a token. Distributions are [requests, tokens], and settings [requests, 1]."""

import torch
from torch import Tensor

GREEDY_BELOW = 1e-5


def temper(log_probs: Tensor, temperature: Tensor) -> Tensor:
    """The probabilities at a temperature."""
    centred = log_probs - log_probs.amax(dim=-1, keepdim=True)
    return (centred / temperature.clamp(min=GREEDY_BELOW)).softmax(dim=-1)


def truncation_width(probs: Tensor, top_k: Tensor, top_p: Tensor) -> int:
    """How many of the likeliest tokens decide top-k and top-p. It reads the tensors, so a GPU would stall."""
    size = probs.shape[-1]
    # All the tokens below (1 - top_p) / size together hold less than the mass that top-p discards.
    nucleus = torch.where(top_p < 1, (probs >= (1 - top_p) / size).sum(dim=-1, keepdim=True), 1)
    return max(1, int(torch.where(top_k < size, top_k, nucleus).max()))


def truncation_floor(probs: Tensor, top_k: Tensor, top_p: Tensor, width: int) -> Tensor:
    """The least probability that top-k, then top-p, lets through."""
    size = probs.shape[-1]
    ranked = (probs.topk(width) if width < size else probs.sort(descending=True)).values
    in_top_k = torch.arange(width, device=probs.device) < top_k
    mass = torch.where(top_k < size, (ranked * in_top_k).sum(dim=-1, keepdim=True), 1)
    kept = in_top_k & ((ranked.cumsum(dim=-1) - ranked < top_p * mass) | (top_p >= 1))
    floor = torch.where(kept, ranked, ranked[:, :1]).amin(dim=-1, keepdim=True)
    return torch.where((top_k < size) | (top_p < 1), floor, 0)


def draw(probs: Tensor, floor: Tensor, uniform: Tensor) -> Tensor:
    """Invert the cumulative distribution of the tokens at or above `floor`, at `uniform` in [0, 1).

    Each request brings its own random number, so what it draws does not depend on its neighbours.
    """
    kept = torch.where(probs >= floor, probs, 0)
    cumulative = kept.cumsum(dim=-1)
    # Testing `kept` too guards against a parallel scan, whose sums can rise by rounding alone.
    passed = (cumulative >= uniform * cumulative[:, -1:]) & (kept > 0)
    found, first = passed.view(torch.uint8).max(dim=-1, keepdim=True)
    return torch.where(found.bool(), first, probs.argmax(dim=-1, keepdim=True))
