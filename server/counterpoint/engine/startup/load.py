"""From settings to an engine, and what its front end has to know."""

from dataclasses import replace

import torch

from counterpoint.compiled import store
from counterpoint.engine.guarded import GuardedEngine
from counterpoint.engine.loop import Engine
from counterpoint.engine.startup.build import build_engine
from counterpoint.engine.startup.learn_guard import probe_for
from counterpoint.engine.startup.options import EngineOptions
from counterpoint.errors import StartupError
from counterpoint.kernels.weight_formats import UNQUANTIZED, WEIGHT_FORMATS
from counterpoint.model.checkpoint import Checkpoint
from counterpoint.model.devices import choose_device, choose_dtype
from counterpoint.model.facts import pin_rotary_frequencies, sampling_defaults, weights_fingerprint
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.settings import EngineSettings
from counterpoint.system.resources import available_cores, cache_folder
from counterpoint.text.tokenizer import ModelVocabulary


def load_engine(settings: EngineSettings) -> tuple[Engine, ModelInfo]:
    torch.set_num_threads(settings.threads or available_cores())
    device = choose_device(settings.device)
    dtype, weight_format = choose_dtype(settings.dtype, device), WEIGHT_FORMATS[settings.quantize]
    if weight_format.needs_cpu_kernels and (device.type != "cpu" or settings.kernels != "auto"):
        raise StartupError(f"--quantize {weight_format.name} needs the CPU kernels: --device cpu and --kernels auto.")
    checkpoint = Checkpoint(settings)
    model = checkpoint.load_model(dtype, device)
    tokenizer = checkpoint.tokenizer_spec(model)
    longest = pin_rotary_frequencies(model)
    context_length = settings.context_length or longest
    if context_length > longest:
        raise StartupError(f"--context-length {context_length} is above this model's limit of {longest}.")

    fingerprint = weights_fingerprint(model)  # before the engine repacks them
    limits = settings.model_dump(include={"kv_cache_gib", "step_tokens", "max_contexts"})
    options = EngineOptions(context_length, settings.kernels, weight_format, **limits)
    engine = build_engine(model, ModelVocabulary(tokenizer), options)

    pool = engine.scheduler.pool
    devices = ", ".join(dict.fromkeys(str(each.device) for each in model.parameters()))
    precision = str(dtype).removeprefix("torch.")
    if weight_format is not UNQUANTIZED:
        precision += f" with {weight_format.name} weights"
    description = f"{precision} on {devices}, {engine.description}, KV cache of {pool.page_count * PAGE_SIZE:,} tokens"
    defaults = sampling_defaults(model)
    cache = (settings.cache_dir or cache_folder()).absolute()
    maps_folder = store.folder_for(cache, fingerprint, weight_format.name, tokenizer)
    info = ModelInfo(tokenizer, context_length, pool.page_count, pool.shares_pages, defaults, description, maps_folder)
    if settings.guard == "off":
        return engine, info
    probe = probe_for(engine, info, fingerprint, cache)
    return GuardedEngine(engine, probe), replace(info, has_guard=True)
