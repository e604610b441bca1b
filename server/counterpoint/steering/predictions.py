"""The contexts' next-token distributions, normalised only where they are read."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_ROUNDING = 1e-3


class Predictions(NamedTuple):
    logits: Tensor  # [contexts, vocabulary]
    normalizers: Tensor  # [contexts], in float32
    hidden_states: Tensor  # [contexts, width]

    def log_probs(self, rows: Tensor, token_ids: Tensor | None) -> Tensor:
        """[requests, objectives, tokens], for `rows` [requests, objectives] and these tokens of each, or all."""
        logits = self.logits[rows] if token_ids is None else self.logits[rows[:, :, None], token_ids[:, None, :]]
        return logits - self.normalizers[rows][:, :, None]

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
