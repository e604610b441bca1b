"""The contexts' next-token distributions, worked out and normalised only where they are read."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_ROUNDING = 1e-3


class OutputLayer(NamedTuple):
    logits: Callable[[Tensor], Tensor]  # from hidden states, [rows, width], to [rows, vocabulary]
    logits_at: Callable[[Tensor, Tensor], Tensor]  # the same for some token ids
    log_normalizers: Callable[[Tensor], Tensor]  # each row's logsumexp, in float32


class Predictions:
    def __init__(self, output_layer: OutputLayer, hidden_states: Tensor, whole_rows: int | None = None) -> None:
        """Only the first `whole_rows` get the whole vocabulary's logits. The others offer just `logits_at`."""
        self.hidden_states, self._output_layer = hidden_states, output_layer
        self.logits = output_layer.logits(hidden_states[:whole_rows])
        self.normalizers = output_layer.log_normalizers(self.logits)

    def log_probs(self, rows: Tensor, token_ids: Tensor | None) -> Tensor:
        """[requests, objectives, tokens], for `rows` [requests, objectives] and these tokens of each, or all."""
        logits = self.logits[rows] if token_ids is None else self.logits[rows[:, :, None], token_ids[:, None, :]]
        return logits - self.normalizers[rows][:, :, None]

    def logits_at(self, rows: Tensor, token_ids: Tensor) -> Tensor:
        """Like `log_probs`, but not normalised, and so at a small part of the cost."""
        distinct, places = token_ids.unique(return_inverse=True)
        logits = self._output_layer.logits_at(self.hidden_states[rows.flatten()], distinct)
        return logits.reshape(*rows.shape, -1).take_along_dim(places[:, None], dim=2).float()

    def log_peaks(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        """[requests, objectives]: the log-probability of each row's favourite, once the bias is added."""
        if bias is None:
            return (self.logits.amax(dim=-1) - self.normalizers)[rows]
        return (self.logits[rows] + bias[:, None]).log_softmax(dim=-1).amax(dim=-1)

    def shortlist(
        self, experts: Tensor, weights: Tensor | None, log_alpha: Tensor, bias: Tensor | None, least_width: int
    ) -> tuple[Tensor, Tensor]:
        """A few token ids per request, in order, that include its plausible set; and which entries are not padding.

        With no `weights`, that is each expert's own. With them it is the mixture's, whose peak is at least any one
        expert's weighted peak, and in which no token is likelier than for the expert that likes it most.
        On the CPU only: a GPU would stall to count the tokens.
        """
        found = []
        logits, normalizers = self.logits.float().numpy(), self.normalizers.numpy()
        offsets, reaches = None if weights is None else weights.log()[:, :, 0].numpy(), log_alpha.numpy() - _ROUNDING
        for request, rows in enumerate(experts.numpy()):
            biased = logits[rows] if bias is None else logits[rows] + bias[request].numpy()
            peaks = biased.max(axis=1)
            if offsets is not None:
                peaks = (peaks - normalizers[rows] + offsets[request]).max() + normalizers[rows]
            found.append((biased >= (peaks + reaches[request])[:, None]).any(axis=0).nonzero()[0])
        counts = np.array([len(ids) for ids in found])
        real = np.arange(max(counts.max(), least_width, 1)) < counts[:, None]
        token_ids = np.zeros(real.shape, np.int64)
        token_ids[real] = np.concatenate(found)
        return torch.from_numpy(token_ids), torch.from_numpy(real)
