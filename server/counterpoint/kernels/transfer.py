"""Copies between the host and the device that leave a GPU's queue of work running."""

from typing import Any

import torch
from torch import Tensor


def is_on_host(tensor: Tensor) -> bool:
    """Whether its values can be read without waiting for a device."""
    return tensor.is_cpu


def upload(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":  # a copy from pageable memory may wait for the queue to drain
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Download:
    """Starts a copy to the host; `result` waits for that copy alone, not for work queued after it."""

    def __init__(self, tensor: Tensor) -> None:
        self._copied = None
        self._host = tensor.to("cpu", non_blocking=tensor.is_cuda)
        if tensor.is_cuda:
            self._copied = torch.cuda.current_stream(tensor.device).record_event()

    def result(self) -> list[Any]:
        if self._copied is not None:
            self._copied.synchronize()
        return self._host.tolist()
