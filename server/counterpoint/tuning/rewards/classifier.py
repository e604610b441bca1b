"""Hugging Face sequence classifiers as rewards."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from counterpoint.errors import InputError, first_line
from counterpoint.model.devices import choose_device
from counterpoint.tuning.examples import Conversation

INPUTS = ("pair", "chat", "question", "reply")
ZERO_SHOT_MODEL = "facebook/bart-large-mnli"
_BATCH = 16


class Classifier:
    """The raw logit of one label."""

    def __init__(self, model: str, input: str = "reply", label: str | None = None) -> None:
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(model)
            loaded: Any = AutoModelForSequenceClassification.from_pretrained(model, output_loading_info=True)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the classifier '{model}': {first_line(error)}") from None
        self._model, self._input = loaded[0].to(choose_device("auto")).eval(), input
        if loaded[1]["missing_keys"]:
            raise InputError(f"'{model}' is not a trained classifier: its scores would be random.")
        if input not in INPUTS or (input == "chat" and not self._tokenizer.chat_template):
            raise InputError(f"The input for '{model}' must be pair, question, reply or, with a chat template, chat.")
        config = self._model.config
        self._label = _label_index(config.id2label, label)
        self._longest = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 2048))
        # A decoder scores its last token that is not padding, and GPT-2's family names no padding.
        if config.pad_token_id is None:
            config.pad_token_id = self._tokenizer.pad_token_id or self._tokenizer.eos_token_id
        self._tokenizer.pad_token_id, self._tokenizer.padding_side = config.pad_token_id, "right"

    @torch.inference_mode()
    def __call__(self, queries: Sequence[Conversation], replies: Sequence[str]) -> list[float]:
        encoded = [self._encode(query, reply.strip()) for query, reply in zip(queries, replies, strict=True)]
        order = sorted(range(len(encoded)), key=lambda index: len(encoded[index]["input_ids"]))
        scores = torch.empty(len(order))
        for start in range(0, len(order), _BATCH):
            indexes = order[start : start + _BATCH]
            batch = self._tokenizer.pad([encoded[index] for index in indexes], return_tensors="pt")
            scores[indexes] = self._score(self._model(**batch.to(self._model.device)).logits.float()).cpu()
        return scores.tolist()

    def _score(self, logits: Tensor) -> Tensor:
        return logits[:, self._label]

    def _encode(self, query: Conversation, reply: str) -> Any:
        """What doesn't fit is cut from the start of the dialogue, so that the reply is kept."""
        tokenizer = self._tokenizer
        tokenizer.truncation_side = "right" if self._input == "reply" else "left"
        if self._input == "reply":
            return tokenizer(reply or " ", truncation=True, max_length=self._longest)
        if self._input == "chat":
            text = tokenizer.apply_chat_template([*query, {"role": "assistant", "content": reply}], tokenize=False)
            return tokenizer(text, add_special_tokens=False, truncation=True, max_length=self._longest)
        turns = (f"\n\n{'Assistant' if each['role'] == 'assistant' else 'Human'}: {each['content']}" for each in query)
        first = query[-1]["content"] if self._input == "question" else "".join(turns) + " \n\nAssistant:"
        reply_fits = len(tokenizer.tokenize(reply)) + tokenizer.num_special_tokens_to_add(pair=True) < self._longest
        truncation = "only_first" if reply_fits else "longest_first"
        return tokenizer(first, reply or " ", truncation=truncation, max_length=self._longest)


class ZeroShot(Classifier):
    """The log-odds that a reply entails a statement about it, rather than contradicts it."""

    def __init__(self, statement: str, model: str = ZERO_SHOT_MODEL) -> None:
        super().__init__(model, label="entailment")
        self._statement, self._opposite = statement, _label_index(self._model.config.id2label, "contradiction")

    def _score(self, logits: Tensor) -> Tensor:
        return logits[:, self._label] - logits[:, self._opposite]

    def _encode(self, query: Conversation, reply: str) -> Any:
        # BART reads its last end marker, and fails on a batch whose texts spell different numbers of them.
        options = {"truncation": True, "max_length": self._longest, "split_special_tokens": True}
        return self._tokenizer(reply or " ", self._statement, **options)


def _label_index(names: dict[int, str], label: str | None) -> int:
    if label is None and len(names) == 1:
        return 0
    for index, name in names.items():
        if str(label).lower() in (str(index), name.lower()):
            return index
    choices = ", ".join(f"{name} ({index})" for index, name in names.items())
    raise InputError(f"Choose the classifier's label with ',label=NAME' or its index. It has: {choices}.")
