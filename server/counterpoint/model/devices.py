"""Which device and precision a model gets, and whether it fits."""

from typing import Any

import torch

from counterpoint.errors import StartupError, first_line
from counterpoint.system.resources import GIB, available_memory

_GPU_WORKING_MEMORY = 2 * GIB
_HOST_WORKING_MEMORY = GIB // 2


def choose_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.empty(1, device=device)
    except Exception as error:  # torch raises a different type for each kind of missing device
        raise StartupError(f"Cannot use the device '{name}': {first_line(error)}") from error
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    # Also on a CPU without bfloat16 arithmetic: decoding waits on memory, and our kernels widen as they load.
    return torch.bfloat16


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return available_memory()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def place_weights(weight_bytes: int, device: torch.device) -> dict[str, Any]:
    """Arguments for `from_pretrained`. A model too large for one GPU is spread over all, unless one was named."""
    working = _GPU_WORKING_MEMORY if device.type == "cuda" else _HOST_WORKING_MEMORY
    room = free_memory(device) - working
    if weight_bytes <= room:
        return {"device_map": device}
    if device.type == "cuda" and device.index is None:
        rooms = {
            index: free_memory(torch.device("cuda", index)) - working for index in range(torch.cuda.device_count())
        }
        room = sum(rooms.values())
        if weight_bytes <= room:  # no CPU among the devices, so nothing is offloaded
            return {"device_map": "balanced", "max_memory": rooms}
    raise StartupError(
        f"Too little memory on {device}: the weights take {weight_bytes / GIB:.1f} GiB, and there is room for "
        f"{max(room, 0) / GIB:.1f} GiB. Choose a smaller model with --model."
    )
