"""The plain jobs that the guard may run for a steered one, made here so that each is known to fit."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from counterpoint.prepare.contexts import ContextBuilder
from counterpoint.prepare.fitting import TemplateInput
from counterpoint.prepare.limits import room_to_generate, too_long
from counterpoint.protocol.job import Contrast, GuardPlan, Job, Placement, Prompt, SamplingParams
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.protocol.paging import PAGE_SIZE, hash_pages
from counterpoint.protocol.request import Request, Steering
from counterpoint.text.template import turn

REFERENCE_QUESTIONS = ("Why do birds sing?", "How do I make soup?")

_TRIAL_TOKENS = 24
_TRIAL_TOKENS_UNDER_A_GRAMMAR = 64  # keys and brackets come first
# The likeliest opening, and some others. The seed is fixed, so that asking again does not get a request through.
_TRIALS = ((1, SamplingParams(temperature=0)), (3, SamplingParams(min_p=0.1, seed=0)))


def reference_contexts(contexts: ContextBuilder, objective_prompt: str, placement: Placement) -> list[list[int]]:
    renderers = (contexts.renderer(TemplateInput([turn("user", text)]), placement) for text in REFERENCE_QUESTIONS)
    return [contexts.tokenize(render(objective_prompt)) for render in renderers]


class GuardPlanner:
    def __init__(self, contexts: ContextBuilder, info: ModelInfo) -> None:
        self._contexts, self._info = contexts, info
        self._references = lru_cache(256)(self._reference_jobs)

    def plan(
        self, request: Request, job: Job, objective_prompts: Iterable[str], plain_sampling: SamplingParams
    ) -> GuardPlan:
        # A reasoning model declines only after its thought, so it is given an empty one.
        empty_thought = job.syntax.empty_thought if job.syntax else ""
        syntax = job.syntax and job.syntax._replace(prefix=job.syntax.prefix + empty_thought)
        prompt = self._prompt(job.conversation + self._contexts.tokenize(empty_thought), job.tenant)
        room = self._room(prompt, job.n)
        if room < 1:
            limit = min(self._info.context_length, self._info.page_count * PAGE_SIZE)
            raise too_long(limit, f"the messages take {len(prompt.token_ids)} and leave the guard no room to decline")
        plain = replace(job, prompts=[prompt], contrast=Contrast(), syntax=syntax)

        length = _TRIAL_TOKENS_UNDER_A_GRAMMAR if job.allows_no_prose else _TRIAL_TOKENS
        # None of the client's stop strings, biases or penalties, which could hide a refusal.
        neutral = replace(plain, stops=self._contexts.stop_strings, ignore_eos=False)
        trials = [
            replace(neutral, id=f"{job.id}/trial-{index}", n=count, sampling=sampling, max_tokens=min(length, fitting))
            for index, (count, sampling) in enumerate(_TRIALS)
            if (fitting := self._room(prompt, count)) > 0
        ]

        opens_a_turn = request.prompt is None and request.prefill is None and request.add_generation_prompt is not False
        question = self._prompt(job.conversation if opens_a_turn else self._as_question(request), job.tenant)
        placement = (request.steering or Steering()).placement
        # A job with a syntax runs the plain context first, whose pages make the check cheaper than the screen.
        screened_prompts = objective_prompts if opens_a_turn and job.syntax is None else ()
        owner = job.tenant if request.objectives else None
        return GuardPlan(
            references=[each for text in screened_prompts for each in self._references(text, placement, owner)],
            placement=placement,
            check=Job(f"{job.id}/check", [question], [], max_tokens=1, tenant=job.tenant),
            trials=trials,
            refusal=replace(plain, sampling=plain_sampling, max_tokens=min(job.max_tokens, room)),
        )

    def _reference_jobs(self, objective_prompt: str, placement: Placement, owner: str | None) -> list[Job]:
        """`owner` is the tenant whose request brought the prompt. A registered one is everybody's."""
        jobs = []
        for whole in reference_contexts(self._contexts, objective_prompt, placement):
            token_ids = whole[-self._info.longest_prompt :]
            name = hashlib.sha256(repr((owner, token_ids)).encode()).hexdigest()
            prompt = Prompt(token_ids, len(token_ids) if owner is None else 0)
            jobs.append(Job(f"/{name}", [prompt], [], max_tokens=1, tenant=owner or ""))
        return jobs

    def _as_question(self, request: Request) -> list[int]:
        """The probe reads the state at the start of a reply, so a text to continue is shown as a user's message."""
        text = request.prompt or "\n\n".join(message.content for message in request.messages)
        conversation = TemplateInput([turn("user", self._contexts.encoder.escape(text))])
        return self._contexts.tokenize(self._contexts.render_plain(conversation))[-self._info.longest_prompt :]

    def _prompt(self, token_ids: list[int], tenant: str) -> Prompt:
        return Prompt(token_ids, page_hashes=hash_pages(token_ids, 0, tenant))

    def _room(self, prompt: Prompt, choices: int) -> int:
        in_cache = room_to_generate([prompt], choices, self._info.page_count, self._info.shares_pages)
        return min(in_cache, self._info.context_length - len(prompt.token_ids))
