"""Tries a job's grammar before the job is queued.

Compiling can take any time and memory, or overflow the stack, and cannot be interrupted. So it is tried in another
process, under a limit on processor time. Grammars that outlast a brief trial wait for a longer one in a line of their
own, where they hold up no ordinary schema.
"""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection

from counterpoint.errors import RequestError
from counterpoint.prepare.grammar_trial import TOO_SLOW, GrammarTrial
from counterpoint.protocol.job import Job
from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.system.child_process import start_child

_BRIEF_SECONDS, MAX_COMPILE_SECONDS = 0.04, 0.25
_MOST_REMEMBERED = 4096


class GrammarChecker:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._lines = [_Line(spec, _BRIEF_SECONDS), _Line(spec, MAX_COMPILE_SECONDS)]

    def trials(self, job: Job) -> Iterator[Future[str]]:
        """Wait for each, in whichever way suits the caller, before asking for the next. Raises if the grammar fails."""
        if job.grammar:
            yield from self._trials_of(job.grammar, job.answer_so_far, "response_format")
        if job.calls and job.calls.grammar:
            yield from self._trials_of(job.calls.grammar, "", "tools")

    def _trials_of(self, grammar: str, written: str, param: str) -> Iterator[Future[str]]:
        for line in self._lines:
            yield (trial := line.submit(grammar, written))
            if (problem := trial.result()) != TOO_SLOW:
                break
        else:
            problem = f"it is too complex, and takes more than {MAX_COMPILE_SECONDS} seconds to compile"
        if problem:
            raise RequestError(f"{param}: the schema cannot be enforced: {problem}", param)


class _Line:
    """One trial at a time, in a process that starts when it is first needed."""

    def __init__(self, spec: TokenizerSpec, seconds: float) -> None:
        self._spec, self._seconds = spec, seconds
        self._thread = ThreadPoolExecutor(1)
        self._connection: Connection | None = None
        self._verdicts: dict[bytes, str] = {}

    def submit(self, grammar: str, written: str) -> Future[str]:
        """The problem with the grammar, which is empty if there is none."""
        trial = GrammarTrial(grammar, written, self._seconds)
        key = hashlib.sha256(repr(trial).encode()).digest()
        if (verdict := self._verdicts.get(key)) is None:
            return self._thread.submit(self._judge, trial, key)
        known: Future[str] = Future()
        known.set_result(verdict)
        return known

    def _judge(self, trial: GrammarTrial, key: bytes) -> str:
        if len(self._verdicts) >= _MOST_REMEMBERED:
            self._verdicts.clear()
        if key not in self._verdicts:
            try:
                self._verdicts[key] = self._ask(trial)
            except (EOFError, OSError):  # something killed the process
                self._connection = None
                self._verdicts[key] = self._ask(trial)
        return self._verdicts[key]

    def _ask(self, trial: GrammarTrial) -> str:
        if self._connection is None:
            self._process, self._connection = start_child("counterpoint.prepare.grammar_trial")
            self._connection.send(self._spec)
        self._connection.send(tuple(trial))
        return str(self._connection.recv())
