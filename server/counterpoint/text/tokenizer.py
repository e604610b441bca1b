"""A model's tokenizer and chat template, in a form that needs no torch and crosses processes."""

import re
import secrets
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer


@dataclass(frozen=True)
class TokenizerSpec:
    definition: str  # tokenizer.json
    chat_template: str | None
    special_tokens: dict[str, str]  # the variables that templates use, such as bos_token
    eos_ids: tuple[int, ...]
    vocab_size: int  # of the model's output layer, which may be padded past the tokenizer's


class Vocabulary:
    """What each token spells."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self.tokenizer = Tokenizer.from_str(spec.definition)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.spec, self.eos_ids = spec, spec.eos_ids
        self.added = self.tokenizer.get_added_tokens_decoder()
        self.silent = {token_id for token_id, token in self.added.items() if token.special} | set(spec.eos_ids)
        self._compiled = lru_cache(16)(lambda grammar: LLMatcher(self.trie, grammar, log_level=0))

    @cached_property
    def trie(self) -> LLTokenizer:
        size = max(self.spec.vocab_size, self.tokenizer.get_vocab_size())
        return LLTokenizer(self.spec.definition, n_vocab=size, eos_token=list(self.spec.eos_ids) or None)

    def spell(self, token_id: int) -> bytes:
        return self.trie.decode_bytes([token_id])

    def matcher(self, grammar: str, written: str = "") -> LLMatcher:
        """A grammar's state after some text."""
        matcher: LLMatcher = self._compiled(grammar).deep_copy()
        matcher.consume_tokens(self.trie.greedy_tokenize(written))
        return matcher


class Encoder:
    """Tokenizes a rendered template, in which only the template may write control tokens."""

    def __init__(self, vocabulary: Vocabulary, template_text: str) -> None:
        self._vocabulary = vocabulary
        # Some models' turn markers are not flagged as special; the template's own text reveals them.
        self._control = {
            token.content: token_id
            for token_id, token in vocabulary.added.items()
            if token.special or (token.content.strip() and token.content in template_text)
        }
        longest_first = sorted(self._control, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._hidden = re.compile(f"{(nonce := secrets.token_hex(8))}([0-9]+){nonce}")
        self._nonce = nonce

    def shield(self, value: Any) -> Any:
        """Hide the control tokens that untrusted JSON's strings spell, until `encode` restores them as text."""
        match value:
            case str():
                return self._pattern.sub(lambda found: f"{self._nonce}{self._control[found[0]]}{self._nonce}", value)
            case list():
                return list(map(self.shield, value))
            case dict():
                return {self.shield(key): self.shield(each) for key, each in value.items()}
        return value

    def encode(self, text: str) -> list[int]:
        if self._nonce not in text:
            return _ids(self._vocabulary.tokenizer, text)
        ids = []
        for piece in self._pattern.split(text):
            if piece in self._control:
                ids.append(self._control[piece])
            else:
                spelled = self._hidden.sub(lambda match: self._vocabulary.added[int(match[1])].content, piece)
                ids += _ids(self._literal, spelled)
        return ids

    @cached_property
    def _literal(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._vocabulary.tokenizer.to_str())
        tokenizer.add_special_tokens(list(self._control))
        tokenizer.encode_special_tokens = True
        return tokenizer


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    # The batch call releases the GIL; the single one does not.
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)
