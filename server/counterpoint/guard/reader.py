"""Applies the probe to the first step of the jobs that are asked for."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from counterpoint.kernels.transfer import Download, upload
from counterpoint.steering.sampler import SamplerInput


class ProbeReader:
    """The scores travel to the host beside the step's tokens, so a GPU does not wait for them."""

    def __init__(self, direction: Sequence[float]) -> None:
        self._direction = torch.tensor(direction)
        self._awaited: set[str] = set()
        self._taken: dict[str, tuple[Download, list[int]]] = {}  # a step's scores, and the job's rows among them

    def watch(self, job_id: str) -> None:
        self._awaited.add(job_id)

    def forget(self, job_id: str) -> None:
        self._awaited.discard(job_id)
        self._taken.pop(job_id, None)

    def observe(self, inputs: Sequence[SamplerInput], hidden_states: Tensor) -> None:
        awaited = [each for each in inputs if each.job.id in self._awaited]
        if not awaited:
            return
        if self._direction.device != hidden_states.device:
            self._direction = upload(self._direction, torch.float32, hidden_states.device)
        scores = Download(hidden_states.float() @ self._direction)
        for each in awaited:
            self._awaited.discard(each.job.id)
            self._taken[each.job.id] = scores, [row for row in each.rows.first_rows if row is not None]

    def score(self, job_id: str) -> float:
        """The mean over its contexts. It is there by the job's first delta, and can be read once."""
        download, rows = self._taken.pop(job_id)
        scores = download.result()
        return fmean(scores[row] for row in rows)
