"""Tokenizes a rendered template, in which only the template may write control tokens."""

import re
import secrets
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from counterpoint.text.tokenizer import ModelVocabulary

_PIECE_CHARACTERS = 16_384
_TOKENS_LOST_TO_A_CUT = 64  # far more than a cut can add
_FEW_CHARACTERS_A_TOKEN = 6  # text with fewer for each token of the context is cheap to tokenize whole


class Encoder:
    def __init__(self, vocabulary: ModelVocabulary, template_text: str) -> None:
        self._vocabulary = vocabulary
        # Some models' turn markers are not flagged as special; the template's own text reveals them.
        self._control = {
            token.content: token_id
            for token_id, token in vocabulary.added.items()
            if token.special or (token.content.strip() and token.content in template_text)
        }
        longest_first = sorted(self._control, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._nonce = secrets.token_hex(8)
        self._escaped = re.compile(f"{self._nonce}([0-9]+){self._nonce}")

    def escape(self, value: Any) -> Any:
        """Hide the control tokens that untrusted JSON's strings spell, until `encode` restores them as text."""
        match value:
            case str():
                return self._pattern.sub(lambda found: f"{self._nonce}{self._control[found[0]]}{self._nonce}", value)
            case list():
                return list(map(self.escape, value))
            case dict():
                return {self.escape(key): self.escape(each) for key, each in value.items()}
        return value

    def encode(self, text: str) -> list[int]:
        if self._nonce not in text:
            return _ids(self._vocabulary.tokenizer, text)
        ids = []
        for piece in self._pattern.split(text):
            if piece in self._control:
                ids.append(self._control[piece])
            else:
                spelled = self._escaped.sub(lambda match: self._vocabulary.added[int(match[1])].content, piece)
                ids += _ids(self._literal, spelled)
        return ids

    def fewest_tokens(self, text: str, enough: int) -> int:
        """A lower bound on a text's tokens. It reads piece by piece, and no further than it takes to reach `enough`."""
        if len(text) <= max(_PIECE_CHARACTERS, _FEW_CHARACTERS_A_TOKEN * enough):
            return 0
        count = 0
        for start in range(0, len(text), _PIECE_CHARACTERS):
            piece = text[start : start + _PIECE_CHARACTERS].encode(errors="replace").decode()
            count += len(self.encode(piece)) - _TOKENS_LOST_TO_A_CUT
            if count >= enough:
                break
        return count

    @cached_property
    def _literal(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._vocabulary.tokenizer.to_str())
        tokenizer.add_special_tokens(list(self._control))
        tokenizer.encode_special_tokens = True
        return tokenizer


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    # The batch call releases the GIL; the single one does not.
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)
