"""Reads a model's files, from the hub or a folder, and says in one line why it can't."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from counterpoint.errors import StartupError, first_line
from counterpoint.model.adapters import merge_adapters, parse_adapters
from counterpoint.model.devices import place_weights
from counterpoint.protocol.job import SamplingParams
from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.settings import ModelSettings
from counterpoint.text.repair import repair

_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_SAMPLED_WEIGHTS = 256


class Checkpoint:
    """Everything but the weights is read at once, so that a model that can't be served is never downloaded."""

    def __init__(self, settings: ModelSettings) -> None:
        self.name = settings.model
        self._adapters = parse_adapters(settings.adapter)
        self._trust: dict[str, Any] = {"trust_remote_code": settings.trust_remote_code}
        with self._explained():
            self._template = settings.chat_template and settings.chat_template.read_text(encoding="utf-8-sig")
            self.config = AutoConfig.from_pretrained(self.name, **self._trust)
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(self.config, **self._trust)
            self._tokenizer: Any = AutoTokenizer.from_pretrained(self.name, **self._trust)
        if not hasattr(self._tokenizer, "backend_tokenizer") or self._tokenizer.vocab_size < 256:
            raise StartupError(f"The model '{self.name}' has no tokenizer.json.")
        self._parameter_count: int = skeleton.num_parameters()

    def load_model(self, dtype: torch.dtype, device: torch.device) -> Any:
        placement = place_weights(self._parameter_count * dtype.itemsize, device)
        with self._explained():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.name,
                dtype=dtype,
                output_loading_info=True,
                **placement,
                **self._trust,
            )
        model, report = loaded
        if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
            raise StartupError(f"The model '{self.name}' lacks {len(missing)} of its weights, such as {missing[0]}.")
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
        return repair(spec)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except StartupError:
            raise
        except Exception as error:
            raise StartupError(f"Cannot load the model '{self.name}': {self._cause(error)}") from error

    def _cause(self, error: BaseException) -> str:
        chain = [error]
        while cause := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(cause)
        if any(isinstance(each, GatedRepoError) for each in chain):
            return f"it is gated. Ask for access at https://huggingface.co/{self.name}, then set HF_TOKEN."
        statuses = {each.response.status_code for each in chain if isinstance(each, HfHubHTTPError)}
        if statuses & {401, 403, 404} or any(isinstance(each, HFValidationError) for each in chain):
            return "there is no such folder, or model on the hub. Check the spelling; a private model needs HF_TOKEN."
        if any(isinstance(each, LocalEntryNotFoundError) for each in chain):
            return "it is not cached, and the Hugging Face hub cannot be reached."
        if "trust_remote_code" in str(error):
            return "it comes with Python code, which runs only with --trust-remote-code."
        if Path(self.name).is_dir() and not Path(self.name, "config.json").exists():
            return "the folder has no config.json."
        return first_line(error)


def weights_fingerprint(model: Any) -> str:
    """From a sample of every tensor, which any training changes. It is the same in float32 and bfloat16."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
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
