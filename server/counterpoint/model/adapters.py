"""Merges PEFT LoRA adapters into a model's weights. Several, each with a weight, make a parameter soup."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from counterpoint.errors import StartupError, first_line

# Other initialisations, such as PiSSA, rewrite the base weights, so their effect cannot be scaled.
_ADDITIVE_INITS = (True, False, "gaussian", "eva", "orthogonal")


class Adapter(NamedTuple):
    source: str
    weight: float


def parse_adapters(specifications: Sequence[str]) -> list[Adapter]:
    adapters = []
    for text in specifications:
        source, _, number = text.rpartition("=")
        try:
            adapter = Adapter(source, float(number)) if source else None
        except ValueError:
            adapter = None
        if adapter is None and len(specifications) > 1:
            raise StartupError(f"--adapter: with several adapters each needs a weight, as in '{text}=0.5'.")
        if adapter and not 0 <= adapter.weight < math.inf:
            raise StartupError(f"--adapter: the weight of '{source}' must be finite and not negative.")
        adapters.append(adapter or Adapter(text, 1.0))
    return adapters


def merge_adapters(model: Any, adapters: Sequence[Adapter]) -> Any:
    """The weights become base + sum of weight * update."""
    for adapter in adapters:
        try:
            model = _merge(model, adapter, alone=len(adapters) == 1)
        except Exception as error:
            raise StartupError(f"Cannot merge the adapter '{adapter.source}': {first_line(error)}") from error
    return model


def _merge(model: Any, adapter: Adapter, alone: bool) -> Any:
    from peft import LoraConfig, PeftConfig, PeftModel
    from peft.tuners.lora import LoraLayer

    config = PeftConfig.from_pretrained(adapter.source)
    if not isinstance(config, LoraConfig):
        raise ValueError("it is not a LoRA adapter.")
    additive = config.init_lora_weights in _ADDITIVE_INITS and config.bias == "none"
    if (not additive or config.use_dora or config.modules_to_save or config.trainable_token_indices) and (
        not alone or adapter.weight != 1
    ):
        raise ValueError("it does more than add to the weights, so it can only be merged alone and whole.")

    wrapped = PeftModel(model, config)
    try:
        report = wrapped.load_adapter(adapter.source, "default")
    except RuntimeError:
        report = None
    if report is None or report.missing_keys or report.unexpected_keys:  # PEFT would go on with a part of it
        raise ValueError(f"it does not fit this model. It was trained on '{config.base_model_name_or_path}'.")
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if any(isinstance(each, LoraLayer) for each in (embedding, head)):  # or a tied matrix would get both updates
        layer = head.get_base_layer() if isinstance(head, LoraLayer) else head
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
        model.config.tie_word_embeddings = False
    for module in wrapped.modules():
        if isinstance(module, LoraLayer):
            module.set_scale("default", adapter.weight)
    merged = wrapped.merge_and_unload(safe_merge=True)
    vars(merged).pop("peft_config", None)
    return merged
