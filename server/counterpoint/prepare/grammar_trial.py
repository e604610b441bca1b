"""The process that tries grammars. It forks for each, so that a trial can be killed at no cost."""

import contextlib
import os
import random
import re
import signal
from multiprocessing.connection import Connection
from typing import NamedTuple

from llguidance import LLTokenizer

from counterpoint.system.child_process import connect_to_parent
from counterpoint.text.grammar import TRIAL_STACK_BYTES, compile_grammar, compiler_thread, make_trie

TOO_SLOW = "too slow"
_WALK_STEPS = 16
_LONGEST_REASON = 1000


class GrammarTrial(NamedTuple):
    grammar: str
    written: str  # text that the reply already holds
    seconds: float  # of processor time, which a busy machine does not stretch


def serve_trials(parent: Connection) -> None:
    trie = make_trie(parent.recv())
    while True:
        trial = GrammarTrial(*parent.recv())
        if (pid := os.fork()) == 0:
            _run_and_exit(trial, trie, parent)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status:
            parent.send(TOO_SLOW if status == -signal.SIGPROF else "it is too deeply nested or too large to compile")


def _run_and_exit(trial: GrammarTrial, trie: LLTokenizer, parent: Connection) -> None:
    try:
        signal.setitimer(signal.ITIMER_PROF, trial.seconds)
        problem = compiler_thread(TRIAL_STACK_BYTES).submit(_find_problem, trial, trie).result()
        signal.setitimer(signal.ITIMER_PROF, 0)
        parent.send(problem)
        os._exit(0)
    finally:
        os._exit(1)


def _find_problem(trial: GrammarTrial, trie: LLTokenizer) -> str:
    matcher = compile_grammar(trie, trial.grammar)
    if not matcher.is_error() and not matcher.consume_tokens(trie.greedy_tokenize(trial.written)):
        return "the message to continue does not begin a reply that fits it, with ', ' and ': ' as its only spacing"
    # Some grammars compile at once and fail on their first tokens.
    choose = random.Random(0).randrange
    for _ in range(_WALK_STEPS):
        allowed = matcher.compute_logit_bias()
        if matcher.is_stopped():
            break
        from_some_token_on = allowed[choose(len(allowed)) :].lstrip(b"\0") or allowed.lstrip(b"\0")
        matcher.consume_token(len(allowed) - len(from_some_token_on))
    return _reason_in(matcher.get_error())


def _reason_in(error: str) -> str:
    """llguidance's message without its listing of our grammar, which the client never wrote."""
    if error.startswith("NoExtension"):
        return "it leads to a point from which no JSON can satisfy it"
    reason = re.split(r"\n +\d+ \| ", error)[0]
    return re.sub(r"^at \d+\(\d+\): ", "", " ".join(reason.split()))[:_LONGEST_REASON]


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve_trials(connect_to_parent())
