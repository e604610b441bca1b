"""From settings to an engine."""

import torch

from counterpoint.engine.assembly import Assembly
from counterpoint.engine.checkpoint import Checkpoint, pin_rotary_frequencies, sampling_defaults
from counterpoint.engine.devices import choose_device, choose_dtype, place_weights
from counterpoint.engine.loop import Engine
from counterpoint.engine.resources import available_cores
from counterpoint.errors import StartupError
from counterpoint.frontend import ModelInfo
from counterpoint.paging import PAGE_SIZE
from counterpoint.settings import EngineSettings
from counterpoint.text.tokenizer import Vocabulary


def build_engine(settings: EngineSettings) -> tuple[Engine, ModelInfo]:
    torch.set_num_threads(settings.threads or available_cores())
    device = choose_device(settings.device)
    dtype = choose_dtype(settings.dtype, device)
    int8 = settings.quantize == "int8"
    if int8 and (device.type != "cpu" or settings.kernels != "auto"):
        raise StartupError("--quantize int8 needs the CPU kernels: --device cpu and --kernels auto.")
    checkpoint = Checkpoint(settings)
    model = checkpoint.load_model(dtype, place_weights(checkpoint.parameter_count * dtype.itemsize, device))
    tokenizer = checkpoint.tokenizer_spec(model)
    longest = pin_rotary_frequencies(model)
    context_length = settings.context_length or longest
    if context_length > longest:
        raise StartupError(f"--context-length {context_length} is above this model's limit of {longest}.")

    limits = (context_length, settings.kv_cache_gib, settings.step_tokens, settings.max_contexts)
    assembly = Assembly(model, Vocabulary(tokenizer), *limits)
    engine = assembly.fastest(int8) if settings.kernels == "auto" else assembly.reference()
    page_count = engine.scheduler.pool.page_count
    devices = ", ".join(dict.fromkeys(str(spec.device) for spec in assembly.specs))
    precision = str(dtype).removeprefix("torch.") + (" with int8 weights" if int8 else "")
    description = f"{precision} on {devices}, {assembly.path}, KV cache of {page_count * PAGE_SIZE:,} tokens"
    return engine, ModelInfo(tokenizer, context_length, page_count, sampling_defaults(model), description)
