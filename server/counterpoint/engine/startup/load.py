"""From settings to an engine."""

import torch

from counterpoint.engine.loop import Engine
from counterpoint.engine.process.messages import ModelInfo
from counterpoint.engine.startup.build import Assembly
from counterpoint.errors import StartupError
from counterpoint.model.attention import IMPLEMENTATION, NotPackableError
from counterpoint.model.checkpoint import Checkpoint, pin_rotary_frequencies, sampling_defaults
from counterpoint.model.devices import choose_device, choose_dtype
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.runner.unpacked import unpacked_engine
from counterpoint.settings import EngineSettings
from counterpoint.system.resources import available_cores
from counterpoint.text.tokenizer import Vocabulary


def build_engine(settings: EngineSettings) -> tuple[Engine, ModelInfo]:
    torch.set_num_threads(settings.threads or available_cores())
    device = choose_device(settings.device)
    dtype = choose_dtype(settings.dtype, device)
    int8 = settings.quantize == "int8"
    if int8 and (device.type != "cpu" or settings.kernels != "auto"):
        raise StartupError("--quantize int8 needs the CPU kernels: --device cpu and --kernels auto.")
    checkpoint = Checkpoint(settings)
    obstacle = checkpoint.obstacle_to_packing
    model = checkpoint.load_model(dtype, device, None if obstacle else IMPLEMENTATION)
    tokenizer = checkpoint.tokenizer_spec(model)
    longest = pin_rotary_frequencies(model)
    context_length = settings.context_length or longest
    if context_length > longest:
        raise StartupError(f"--context-length {context_length} is above this model's limit of {longest}.")

    vocabulary = Vocabulary(tokenizer)
    if not obstacle:
        try:
            limits = (context_length, settings.kv_cache_gib, settings.step_tokens, settings.max_contexts)
            assembly = Assembly(model, vocabulary, *limits)
        except NotPackableError as error:
            obstacle = str(error)
            model.set_attn_implementation("eager")
    if obstacle:
        if int8:
            raise StartupError(f"--quantize int8 needs the packed runner, which cannot run this model: {obstacle}.")
        engine = unpacked_engine(model, vocabulary, context_length, settings.kv_cache_gib, settings.max_contexts)
        path = f"the slower unpacked runner ({obstacle})"
    else:
        engine = assembly.fastest(int8) if settings.kernels == "auto" else assembly.reference()
        path = f"packed runner, {assembly.path}"

    pool = engine.scheduler.pool
    devices = ", ".join(dict.fromkeys(str(each.device) for each in model.parameters()))
    precision = str(dtype).removeprefix("torch.") + (" with int8 weights" if int8 else "")
    description = f"{precision} on {devices}, {path}, KV cache of {pool.page_count * PAGE_SIZE:,} tokens"
    defaults = sampling_defaults(model)
    return engine, ModelInfo(tokenizer, context_length, pool.page_count, pool.shares, defaults, description)
