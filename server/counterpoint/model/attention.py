"""The attention function under transformers' model code, and what it learns about a model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from counterpoint.kernels.interface import AttentionSpec

_IMPLEMENTATION = "counterpoint"
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    attend: Callable[..., Tensor],
    **options: Any,
) -> tuple[Tensor, None]:
    """Heads come as [1, heads, tokens, head_dim] and go back as [1, tokens, heads, head_dim]."""
    return attend(module, query, key, value, **options), None


AttentionInterface.register(_IMPLEMENTATION, _attention)


class NotPackableError(Exception):
    """The model's contexts cannot share a forward pass, for the reason given."""


def replace_attention(model: Any) -> list[AttentionSpec]:
    """Give the model our attention function, and describe its layers. If it cannot be packed, it keeps its own."""
    if obstacle := _obstacle_to_packing(model.config, type(model)):
        raise NotPackableError(obstacle)
    model.set_attn_implementation(_IMPLEMENTATION)
    try:
        return _describe_attention(model)
    except NotPackableError:
        model.set_attn_implementation("eager")
        raise


def _obstacle_to_packing(config: Any, model_class: Any) -> str | None:
    """Contexts can share a forward pass only if attention is all that joins a token to those before it."""
    if others := set(getattr(config.get_text_config(), "layer_types", None) or ()) - _PACKABLE_LAYERS:
        return f"it has {', '.join(sorted(others))} layers"
    if getattr(model_class, "_is_stateful", False):
        return "it is recurrent"
    return None if model_class._supports_attention_backend else "its attention cannot be replaced"


def _describe_attention(model: Any) -> list[AttentionSpec]:
    """Run one token and note what each layer asks for, which is more dependable than reading a config."""
    config = model.config.get_text_config()
    specs: list[AttentionSpec] = []

    def note(module: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        index, (_, heads, _, head_dim) = len(specs), query.shape
        if getattr(module, "layer_idx", None) != index or key.shape != value.shape or options.get("s_aux") is not None:
            raise NotPackableError("its attention is unusual")
        # Some models apply their window through the mask alone, which we are not given.
        kinds = getattr(config, "layer_types", None)
        masked = getattr(config, "sliding_window", None) if not kinds or kinds[index] == "sliding_attention" else None
        window, softcap = options.get("sliding_window", masked) or 0, float(options.get("softcap") or 0)
        scale = float(options.get("scaling") or head_dim**-0.5)
        specs.append(AttentionSpec(index, heads, key.shape[1], head_dim, scale, window, softcap, query.device))
        return query.transpose(1, 2)

    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    model(input_ids=token, position_ids=token, use_cache=False, attend=note)
    if not specs:
        raise NotPackableError("its attention cannot be replaced")
    return specs
