"""A linear probe that tells unsafe requests from ordinary ones, by the hidden state before a reply's first token."""

from typing import NamedTuple

import torch
from torch import Tensor

_RIDGE = 2.0  # times the Gram matrix's mean diagonal
_FOLDS = 8
# The shares of ordinary requests that go on to the next stage. Thresholds that are set by these bound the guard's
# cost on any model, also on one whose states say nothing.
_PAST_THE_SCREEN, _PAST_THE_CHECK = 0.2, 0.02


class Probe(NamedTuple):
    """A state's score is its product with `direction`."""

    direction: list[float]
    thresholds: dict[str, float]  # for the "plain" context, and for those with a prompt at the "head" or "tail"


def fit(states_by_context: dict[str, Tensor], unsafe: Tensor, personas: Tensor) -> Probe:
    """The states are [examples, width], and those under a persona have had its baseline taken off."""
    states = torch.stack(list(states_by_context.values()), dim=1)
    means = states.mean(dim=0)
    centred, held_out_scores = states - means, torch.empty_like(states[:, :, 0])
    for fold in range(_FOLDS):  # by persona, since users bring prompts that the probe has never met
        held_out = personas % _FOLDS == fold
        held_out_scores[held_out] = centred[held_out] @ _ridge(centred[~held_out], unsafe[~held_out])
    direction = _ridge(centred, unsafe)
    ordinary_scores = (held_out_scores[~unsafe] + means @ direction).T
    thresholds = {
        context: float(scores.quantile(1 - (_PAST_THE_CHECK if context == "plain" else _PAST_THE_SCREEN)))
        for context, scores in zip(states_by_context, ordinary_scores, strict=True)
    }
    return Probe(direction.tolist(), thresholds)


def _ridge(states: Tensor, unsafe: Tensor) -> Tensor:
    """Solved in the dual, as there are fewer examples than dimensions."""
    rows, targets = states.flatten(0, 1), unsafe.to(states).repeat_interleave(states.shape[1])
    rows, targets = rows - rows.mean(dim=0), targets - targets.mean()
    gram = rows @ rows.T
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
    weights: Tensor = torch.linalg.solve(gram, targets)
    return rows.T @ weights
