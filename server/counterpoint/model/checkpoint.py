"""Reads a model's files, from the hub or a folder."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from counterpoint.errors import StartupError
from counterpoint.model.adapters import merge_adapters, parse_adapters
from counterpoint.model.devices import free_memory, place_weights
from counterpoint.model.load_errors import explained
from counterpoint.model.quantized import decompress, keep_compressed, quantization_of
from counterpoint.model.response_option import response_template_option
from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.settings import ModelSettings
from counterpoint.text.repair import repair, response_template_problem

_SHARE_FOR_WIDENED = 0.5  # of free memory
_TEXT_WEIGHTS = {r"^language_model\.": "", r"^model\.language_model\.": "model."}  # in a model that also sees


class Checkpoint:
    """Everything but the weights is read at once, so that a model that can't be served is never downloaded."""

    def __init__(self, settings: ModelSettings) -> None:
        self.name, self._folder, self._options = settings.model, settings.model, _options_for(settings)
        if self.name.lower().endswith(".gguf"):
            self._folder, self._options["gguf_file"] = str(Path(self.name).parent), Path(self.name).name
            self._require_gguf_file()
        self._adapters = parse_adapters(settings.adapter)
        self._response_template = response_template_option(settings.response_template)
        self._text_model: dict[str, Any] = {}
        with explained(self.name):
            self._template = settings.chat_template and settings.chat_template.read_text(encoding="utf-8-sig")
            self.config = AutoConfig.from_pretrained(self._folder, **self._options)
            self._quantization = quantization_of(self.config, self.name)
            if _wraps_a_text_model(self.config):
                self.config, self._text_model = _text_model_of(self.config)
            with torch.device("meta"):
                self._skeleton = AutoModelForCausalLM.from_config(
                    self.config, trust_remote_code=settings.trust_remote_code
                )
            self._tokenizer: Any = AutoTokenizer.from_pretrained(self._folder, **self._options)
        if not hasattr(self._tokenizer, "backend_tokenizer") or self._tokenizer.vocab_size < 256:
            raise StartupError(f"The model '{self.name}' has no tokenizer.json.")
        if self._quantization and (self._adapters or settings.quantize != "none"):
            flag = "--adapter" if self._adapters else "--quantize"
            raise StartupError(
                f"{flag} needs whole weights, and '{self.name}' is quantized with {self._quantization.method}."
            )

    def load_model(self, dtype: torch.dtype, device: torch.device) -> Any:
        size = wide_size = self._skeleton.num_parameters() * dtype.itemsize
        if self._quantization:
            size = self._quantization.weight_bytes(self._skeleton, dtype, device)
        placement, room = place_weights(size, device), free_memory(device)
        with explained(self.name):
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self._folder, dtype=dtype, output_loading_info=True, **placement, **self._options, **self._text_model
            )
        model, report = loaded
        if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
            raise StartupError(f"The model '{self.name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
        if self._quantization and self._quantization.method == "compressed-tensors":
            # Widening at every step is many times slower, so it is kept for where memory is short.
            if wide_size <= room * _SHARE_FOR_WIDENED:
                decompress(model)
            else:
                keep_compressed(model)
        model = merge_adapters(model, self._adapters)
        if "max_memory" in placement:  # the rows that need logits are picked by an index on the first device

            def bring_back(_module: Any, _inputs: Any, output: Any) -> None:
                output.last_hidden_state = output.last_hidden_state.to(model.device)

            model.base_model.register_forward_hook(bring_back)
        return model.eval().requires_grad_(False)

    def tokenizer_spec(self, model: Any = None) -> TokenizerSpec:
        """A loaded model may know of more EOS tokens."""
        tokenizer = self._tokenizer
        declared = model.generation_config.eos_token_id if model else None
        eos_ids = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        template = self._template or tokenizer.chat_template
        spec = TokenizerSpec(
            definition=tokenizer.backend_tokenizer.to_str(),
            chat_template=template["default"] if isinstance(template, dict) else template,
            special_tokens=dict(tokenizer.special_tokens_map),
            eos_ids=tuple(dict.fromkeys(each for each in eos_ids if each is not None)),
            vocab_size=self.config.get_text_config().vocab_size,
        )
        own = getattr(tokenizer, "response_template", None)
        if self._response_template is None:
            return repair(replace(spec, response_template=json.dumps(own) if own else None))
        spec = replace(spec, **self._response_template._asdict())
        if spec.response_template and (problem := response_template_problem(spec)):
            raise StartupError(f"--response-template: {problem}")
        return repair(spec)

    def _require_gguf_file(self) -> None:
        if not find_spec("gguf"):
            raise StartupError(f"The model '{self.name}' is a GGUF file: in a clone, run pip install '.[gguf]'")
        if Path(self._folder).is_dir() and not Path(self.name).is_file():
            raise StartupError(f"There is no GGUF file '{self.name}'. On the hub, name one as OWNER/MODEL/FILE.gguf.")


def _options_for(settings: ModelSettings) -> dict[str, Any]:
    if settings.revision and Path(settings.model).exists():
        raise StartupError(f"--revision is for a model on the hub, and '{settings.model}' is on this machine.")
    return {"trust_remote_code": settings.trust_remote_code, "revision": settings.revision}


def _wraps_a_text_model(config: Any) -> bool:
    return type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and config.get_text_config() is not config


def _text_model_of(config: Any) -> tuple[Any, dict[str, Any]]:
    """Its config, and the arguments that have `from_pretrained` load it alone."""
    text_config = config.get_text_config()
    for name in ("quantization_config", "tie_word_embeddings"):
        if hasattr(config, name):
            setattr(text_config, name, getattr(config, name))
    return text_config, {"config": text_config, "key_mapping": _TEXT_WEIGHTS}
