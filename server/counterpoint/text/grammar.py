"""Follows a reply through its grammar, and says which tokens may come next."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from tokenizers import Tokenizer

from counterpoint.errors import RequestError
from counterpoint.protocol.model_info import TokenizerSpec

TRIAL_STACK_BYTES = 8 * 2**20
# Wider than by default, so that a schema within our limits does not fail in the middle of a reply.
_LIMITS = LLParserLimits(max_items_in_row=20_000, step_max_items=500_000, verbose_errors=False)


def make_trie(spec: TokenizerSpec) -> LLTokenizer:
    size = max(spec.vocab_size, Tokenizer.from_str(spec.definition).get_vocab_size())
    return LLTokenizer(spec.definition, n_vocab=size, eos_token=list(spec.eos_ids) or None)


def compile_grammar(trie: LLTokenizer, grammar: str) -> LLMatcher:
    """It releases the GIL. A grammar that does not compile gives a matcher in its error state."""
    return LLMatcher(trie, grammar, log_level=0, limits=_LIMITS)


def compiler_thread(stack_bytes: int) -> ThreadPoolExecutor:
    """Compiling recurses through a schema's references, and overflowing the stack ends the process."""
    executor, previous = ThreadPoolExecutor(1), threading.stack_size(stack_bytes)
    executor.submit(lambda: None)  # starts the thread
    threading.stack_size(previous)
    return executor


class GrammarState:
    """All the work is left to `allowed_tokens`, so that the engine can choose when to spend the time."""

    def __init__(self, compiled: Future[LLMatcher], written: list[int]) -> None:
        self._compiled, self._unread = compiled, written
        self._matcher: LLMatcher | None = None

    def add(self, token_id: int) -> None:
        self._unread.append(token_id)

    def is_over(self, timeout: float | None = None) -> bool:
        """Whether the text is complete, or has left the grammar."""
        return self._caught_up(timeout).is_stopped()

    def allowed_tokens(self, timeout: float | None = None) -> bytes:
        """One byte a token, zero where it is forbidden. Raises TimeoutError if the grammar is still compiling."""
        matcher = self._caught_up(timeout)
        allowed = matcher.compute_logit_bias()
        if matcher.is_error():
            raise RequestError("The schema turned out too complex to enforce. Simplify it.")
        return allowed

    def _caught_up(self, timeout: float | None) -> LLMatcher:
        if self._matcher is None:
            self._matcher = self._compiled.result(timeout).deep_copy()
        if self._unread:
            self._matcher.consume_tokens(self._unread)
            self._unread = []
        return self._matcher
