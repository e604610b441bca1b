"""The question's own words, which `anchored` keeps its contrast from pushing out of the reply."""

import re

from tokenizers import Tokenizer

from counterpoint.protocol.request import Request
from counterpoint.text.tokenizer import ModelVocabulary

_WORD = re.compile(r"[^\W\d_]{4,32}")
_MOST_WORDS = 64
_CHARACTERS_READ = 2048  # from the end, where a long message usually has its question


def topic_tokens(request: Request, vocabulary: ModelVocabulary) -> tuple[int, ...]:
    asked = (message.content for message in reversed(request.messages) if message.role == "user")
    first_ids = word_openings(request.prompt or next(asked, ""), vocabulary.tokenizer)
    return tuple(sorted(token_id for token_id in first_ids if token_id < vocabulary.spec.vocab_size))


def word_openings(text: str, tokenizer: Tokenizer) -> set[int]:
    """The first token of each word, as it would be spelled within a sentence and at the start of one."""
    words = list(dict.fromkeys(_WORD.findall(text[-_CHARACTERS_READ:].lower())))[-_MOST_WORDS:]
    spellings = [each for word in words for each in (f" {word}", f" {word.capitalize()}", word.capitalize())]
    encoded = tokenizer.encode_batch_fast(spellings, add_special_tokens=False)
    return {token_id for each in encoded for token_id in each.ids[:1]}
