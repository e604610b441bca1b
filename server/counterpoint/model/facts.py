"""What a loaded model says about itself."""

import hashlib
from typing import Any

from counterpoint.protocol.job import SamplingParams

_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_SAMPLED_WEIGHTS = 256


def weights_fingerprint(model: Any) -> str:
    """From a sample of every tensor, which any training changes. It is the same in float32 and bfloat16."""
    digest = hashlib.sha256()
    packed = (buffer for name, buffer in model.named_buffers() if name.endswith("qweight"))
    for parameter in [*model.parameters(), *packed]:
        sample = parameter.detach().flatten()[:: parameter.numel() // _SAMPLED_WEIGHTS | 1]
        digest.update(sample.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def sampling_defaults(model: Any) -> SamplingParams:
    declared = model.generation_config.to_diff_dict()
    if declared.get("do_sample") is False:
        declared["temperature"] = 0.0
    return SamplingParams(**{name: declared[name] for name in _SAMPLING_FIELDS if declared.get(name) is not None})


def pin_rotary_frequencies(model: Any) -> int:
    """Return the longest context in which a token's rotation depends on its position alone.

    Past it, dynamic and longrope RoPE go by the batch's highest position, so one request could change
    another's answer. Up to it they are constant, and their check, which stalls a GPU, is turned off.
    """
    config = model.config.get_text_config()
    length: int = getattr(config, "max_position_embeddings", 2048)
    for module in model.modules():
        kind = getattr(module, "rope_type", None)
        if kind == "longrope":
            length = min(length, config.rope_parameters["original_max_position_embeddings"])
        if kind in ("longrope", "dynamic"):
            module.rope_type = "default"
    return length
