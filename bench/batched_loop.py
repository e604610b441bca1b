"""transformers at its best for this job: all contexts in one left-padded, cached batch."""

import torch
from torch.nn.utils.rnn import pad_sequence


class BatchedLoop:
    def __init__(self, model):
        self.model = model

    def start(self, contexts):
        rows = [torch.tensor(context, device=self.model.device) for context in contexts]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
        self.mask, self.cache = (ids >= 0).long(), None
        return self._forward(ids.clamp(min=0))

    def advance(self, tokens):
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        return self._forward(tokens[:, None])

    def _forward(self, ids):
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        # By position: the cache's keyword differs between the supported versions of transformers.
        output = self.model(ids, self.mask, positions, self.cache, use_cache=True, logits_to_keep=1)
        logits, self.cache = output[:2]
        return logits[:, -1]
