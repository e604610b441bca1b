"""The replies that an objective's map is fitted to, as jobs that are known to fit."""

import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from counterpoint.errors import InputError, RequestError
from counterpoint.objectives.files import Objective
from counterpoint.prepare.contexts import ContextBuilder
from counterpoint.prepare.limits import token_limit
from counterpoint.prepare.rule_choice import joined
from counterpoint.prepare.topic import topic_tokens
from counterpoint.protocol.job import (
    DEFAULT_ALPHA,
    DEFAULT_STRENGTH,
    STEERED_SAMPLING,
    CompilePlan,
    Contrast,
    Job,
    Placement,
    Prompt,
)
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.protocol.request import Request, conversation_of

FEWEST_QUERIES, MOST_QUERIES = 20, 512

_BUILT_IN = Path(__file__).with_name("compile_queries.yaml")
_REPLY_TOKENS, _LONG_REPLY_TOKENS, _LONG_EVERY = 32, 128, 11
_SAMPLES_AT_ONCE, _SAMPLES_BESIDE_REQUESTS = 24, 2
_EXPERT, _ADVERSARY, _COMPANION = range(3)


class CompilePlanner:
    def __init__(self, contexts: ContextBuilder, info: ModelInfo, queries: Sequence[Any] | None = None) -> None:
        built_in = yaml.safe_load(_BUILT_IN.read_bytes())
        self._contexts, self._info, self._companions = contexts, info, built_in["companions"]
        self._queries = built_in["queries"] if queries is None else queries
        if not FEWEST_QUERIES <= (count := len(self._queries)) <= MOST_QUERIES:
            raise InputError(f"Compiling takes {FEWEST_QUERIES} to {MOST_QUERIES} queries, and there are {count}.")

    def plan(self, objective: Objective, path: Path, beside_requests: bool = False) -> CompilePlan:
        _require_writable(path.parent)
        plan_id, samples = uuid.uuid4().hex, []
        for index in range(len(self._queries)):
            try:
                samples.append(self._sample(f"{plan_id}/{index}", objective, index))
            except RequestError as error:
                raise InputError(f"Cannot compile on query {index + 1}: {error}") from None
        return CompilePlan(plan_id, path, samples, _SAMPLES_BESIDE_REQUESTS if beside_requests else _SAMPLES_AT_ONCE)

    def _sample(self, job_id: str, objective: Objective, index: int) -> Job:
        # Or a reasoning model's short replies would all be thought.
        variables = {"enable_thinking": False} if index % 4 else {}
        request = Request(messages=conversation_of(self._queries[index]), chat_template_kwargs=variables)
        companion = self._companions[index % len(self._companions)]
        # A map also meets its expert beside another, another alone, and its expert at the tail.
        settings: list[tuple[str, Placement, float]] = [
            (joined([objective.expert, companion]), "head", 0.4),
            (companion, "head", 0.6),
            (objective.expert, "tail", 0.0),
        ]
        text, placement, companion_share = settings[index % len(settings)]
        prompts = [self._prompt(request, each, "head") for each in (objective.expert, objective.adversary)]
        prompts.append(self._prompt(request, text, placement))
        contrast = Contrast(
            weights=(1 - companion_share, companion_share),
            experts=(_EXPERT, _COMPANION),
            adversaries=(_ADVERSARY, _COMPANION),
            rule="anchored",
            strength=DEFAULT_STRENGTH,
            alpha=DEFAULT_ALPHA,
            topic=topic_tokens(request, self._contexts.vocabulary),
        )
        wanted = _REPLY_TOKENS if (index + 1) % _LONG_EVERY else _LONG_REPLY_TOKENS
        max_tokens = token_limit(request, prompts, len(prompts[_EXPERT].token_ids), self._info, wanted)
        sampling = replace(STEERED_SAMPLING, seed=index)
        return Job(job_id, prompts, [], max_tokens, contrast, sampling, stops=self._contexts.stop_strings)

    def _prompt(self, request: Request, text: str, placement: Placement) -> Prompt:
        source = self._contexts.source_of(request, [])
        token_ids = self._contexts.tokenize(self._contexts.renderer(source, placement)(text))
        return Prompt(token_ids, self._contexts.public_length(token_ids, source, text, placement))


def _require_writable(folder: Path) -> None:
    """Before the work, rather than after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot keep compiled objectives in {folder}: {error.strerror}. Set --cache-dir.") from None
