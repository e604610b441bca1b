"""An objective's contrast, predicted from one context's last hidden state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from counterpoint.kernels.transfer import upload


@dataclass(frozen=True, eq=False)
class ContrastMap:
    """The expert's logits less the adversary's are about `(hidden_state @ encoder + offset) @ table.T`."""

    encoder: Tensor  # [width, rank]
    offset: Tensor  # [rank]
    table: Tensor  # [vocabulary, rank]

    def contrasts(self, hidden_states: Tensor, token_ids: Tensor | None) -> Tensor:
        """[requests, tokens], for these tokens of each or for all."""
        codes = torch.addmm(self.offset, hidden_states, self.encoder)
        if token_ids is None:
            return codes @ self.table.T
        return (torch.embedding(self.table, token_ids) @ codes[:, :, None])[:, :, 0]


def predict_contrasts(maps: Sequence[Sequence[ContrastMap]], hidden_states: Tensor, token_ids: Tensor | None) -> Tensor:
    """[requests, objectives, tokens]. Each map runs once, for all the requests that weigh it."""
    places: defaultdict[ContrastMap, list[tuple[int, int]]] = defaultdict(list)
    for request, own_maps in enumerate(maps):
        for objective, contrast_map in enumerate(own_maps):
            places[contrast_map].append((request, objective))
    token_count = len(maps[0][0].table) if token_ids is None else token_ids.shape[1]
    contrasts = torch.empty(len(maps), len(maps[0]), token_count, device=hidden_states.device)
    for contrast_map, its_places in places.items():
        requests, objectives = upload(its_places, torch.int64, hidden_states.device).T
        its_tokens = None if token_ids is None else token_ids[requests]
        contrasts[requests, objectives] = contrast_map.contrasts(hidden_states[requests], its_tokens).float()
    return contrasts
