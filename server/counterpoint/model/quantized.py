"""Checkpoints whose weights are stored quantized. Their own libraries compute with them."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from counterpoint.errors import StartupError

_SCALES = 1.07  # what scales and zero points add to the values' size
# By method: what to install, and the modules that it brings.
_LIBRARIES = {
    "bitsandbytes": ("'.[bitsandbytes]' in a clone", ["bitsandbytes"]),
    "compressed-tensors": ("'.[compressed-tensors]' in a clone", ["compressed_tensors"]),
    "awq": ("gptqmodel", ["gptqmodel"]),
    "gptq": ("gptqmodel optimum", ["gptqmodel", "optimum"]),
    "fp8": ("", []),
    "mxfp4": ("", []),
}


class Quantization(NamedTuple):
    method: str
    bits: int

    def weight_bytes(self, skeleton: Any, dtype: torch.dtype, device: torch.device) -> int:
        """The embeddings and the output layer are seldom quantized."""
        if self.method in ("fp8", "mxfp4") and device.type == "cpu":  # transformers widens these there
            return int(skeleton.num_parameters() * dtype.itemsize)
        ends = {skeleton.get_input_embeddings().weight, skeleton.get_output_embeddings().weight}
        wide = sum(each.numel() for each in ends)
        return int(wide * dtype.itemsize + (skeleton.num_parameters() - wide) * self.bits / 8 * _SCALES)


def quantization_of(config: Any, name: str) -> Quantization | None:
    """Refuses any method that it does not know, since transformers would load some as if they were not quantized."""
    stored = getattr(config, "quantization_config", None)
    if not stored:
        return None
    is_bitsandbytes = stored.get("load_in_4bit") or stored.get("load_in_8bit")
    method = "bitsandbytes" if is_bitsandbytes else stored.get("quant_method", "a method that it does not name")
    if method not in _LIBRARIES:
        raise StartupError(f"The model '{name}' is quantized with {method}. These are served: {', '.join(_LIBRARIES)}.")
    packages, modules = _LIBRARIES[method]
    if not all(map(find_spec, modules)):
        raise StartupError(f"The model '{name}' is quantized with {method}: run pip install {packages}.")
    groups = [(each.get("weights") or {}).get("num_bits", 16) for each in stored.get("config_groups", {}).values()]
    is_narrowest = stored.get("load_in_4bit") or method == "mxfp4"
    return Quantization(method, 4 if is_narrowest else stored.get("bits") or max(groups, default=8))


def keep_compressed(model: Any) -> None:
    """Each layer is widened only while it is used."""
    from compressed_tensors.compressors import decompress_module

    stored: dict[nn.Module, tuple[dict[str, Any], Any]] = {}

    def widen(module: Any, _inputs: Any) -> None:
        stored[module] = dict(module._parameters), module.quantization_status
        decompress_module(module)

    def narrow(module: Any, _inputs: Any, _output: Tensor) -> None:
        module._parameters, module.quantization_status = stored.pop(module)

    for module in _take_compressed(model):
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(narrow, always_call=True)


def decompress(model: Any) -> None:
    """A layer whose activations are not quantized is then an ordinary one, which the kernels can take."""
    from compressed_tensors.compressors import decompress_module

    for module in _take_compressed(model):
        scheme = module.quantization_scheme
        decompress_module(module, leave_decompressed=bool(scheme.input_activations or scheme.output_activations))


def _take_compressed(model: Any) -> list[Any]:
    """The layers that compressed-tensors would widen at the first step, which it then no longer does."""
    if not hasattr(model, "ct_decompress_hook"):
        return []
    model.hf_quantizer.compressor.remove_decompression_hook(model)
    return [each for each in model.modules() if getattr(getattr(each, "quantization_scheme", None), "weights", None)]
