"""An objective's contrast, predicted from one context's last hidden state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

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
        """[rows, tokens], for these tokens or for all."""
        table = self.table if token_ids is None else self.table.index_select(0, token_ids)
        return torch.addmm(self.offset, hidden_states, self.encoder) @ table.T


def predict_contrasts(maps: Sequence[Sequence[ContrastMap]], hidden_states: Tensor, token_ids: Tensor | None) -> Tensor:
    """[requests, objectives, tokens], for these tokens of each request or for all.

    Each map runs once, for all the requests that weigh it.
    """
    users: defaultdict[ContrastMap, list[int]] = defaultdict(list)
    for request, own_maps in enumerate(maps):
        for objective, contrast_map in enumerate(own_maps):
            users[contrast_map].append(request * len(own_maps) + objective)
    order = upload(list(chain.from_iterable(users.values())), torch.int64, hidden_states.device)
    states = hidden_states[order // len(maps[0])].split(list(map(len, users.values())))
    distinct, places = (None, None) if token_ids is None else token_ids.unique(return_inverse=True)
    by_map = torch.cat([each.contrasts(its_states, distinct) for each, its_states in zip(users, states, strict=True)])
    contrasts = by_map[order.argsort()].view(len(maps), len(maps[0]), -1).float()
    return contrasts if places is None else contrasts.take_along_dim(places[:, None], dim=2)
