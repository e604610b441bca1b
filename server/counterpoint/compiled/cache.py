"""The maps that are ready on the model's device."""

import torch
from cachetools import LRUCache
from torch import Tensor

from counterpoint.compiled import store
from counterpoint.compiled.fitting import Factors, ToLogits
from counterpoint.errors import EngineError
from counterpoint.protocol.job import MapFile
from counterpoint.steering.contrast_map import ContrastMap

_MOST_MAPS = 32


class MapCache:
    def __init__(self, to_logits: ToLogits) -> None:
        self._to_logits = to_logits
        self._maps: LRUCache[MapFile, ContrastMap] = LRUCache(_MOST_MAPS)

    def get(self, file: MapFile, hidden_states: Tensor) -> ContrastMap:
        """The map, for hidden states like these."""
        if file not in self._maps:
            if (arrays := store.read(file.path)) is None:
                raise EngineError("a compiled objective's file was removed or damaged while it waited.")
            factors = Factors(*(torch.tensor(arrays[name]) for name in Factors._fields))
            self._maps[file] = factors.to_map(self._to_logits, hidden_states)
        return self._maps[file]
