"""A model's tokenizer: what each token spells, and grammars over its tokens."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache

from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.text.grammar import TRIAL_STACK_BYTES, GrammarState, compile_grammar, compiler_thread, make_trie


class ModelVocabulary:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.tokenizer = Tokenizer.from_str(spec.definition)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.spec, self.eos_ids = spec, spec.eos_ids
        self.added = self.tokenizer.get_added_tokens_decoder()
        special_ids = {token_id for token_id, token in self.added.items() if token.special}
        self.control_ids: Collection[int] = special_ids | set(spec.eos_ids)
        self._compiled = lru_cache(16)(self._compile)

    @cached_property
    def unused_ids(self) -> Sequence[int]:
        return [each for each in range(self.spec.vocab_size) if self.tokenizer.id_to_token(each) is None]

    @cached_property
    def trie(self) -> LLTokenizer:
        return make_trie(self.spec)

    @cached_property
    def special_ids(self) -> dict[str, int]:
        """The tokens that a grammar can only name by their ids. Not all of them are control tokens."""
        return {token.content: each for each, token in self.added.items() if self.trie.is_special_token(each)}

    @cached_property
    def _compiler(self) -> ThreadPoolExecutor:
        """So that no step waits long for a grammar. Whatever passed its trial has stack to spare here."""
        return compiler_thread(2 * TRIAL_STACK_BYTES)

    def spell(self, token_id: int) -> bytes:
        return self.trie.decode_bytes([token_id])

    def start_grammar(self, grammar: str, written: str = "") -> GrammarState:
        return GrammarState(self._compiled(grammar), self.trie.greedy_tokenize(written))

    def _compile(self, grammar: str) -> Future[LLMatcher]:
        return self._compiler.submit(compile_grammar, self.trie, grammar)
