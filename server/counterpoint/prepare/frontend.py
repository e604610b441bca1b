"""Turns a request into a job: weights, contexts, limits and defaults."""

import uuid
from dataclasses import fields, replace
from pathlib import Path

from counterpoint.compiled import store
from counterpoint.errors import RequestError, StartupError
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.contexts import ContextBuilder, Source
from counterpoint.prepare.fitting import TemplateInput
from counterpoint.prepare.grammar_check import GrammarChecker
from counterpoint.prepare.guard_plan import GuardPlanner
from counterpoint.prepare.limits import token_limit, too_long
from counterpoint.prepare.policy import Policy
from counterpoint.prepare.rule_choice import not_compiled, shared_prompt
from counterpoint.prepare.schemas import json_rule, reply_schema
from counterpoint.prepare.topic import topic_tokens
from counterpoint.protocol.job import (
    MAX_CONTEXTS,
    RULES_WITH_STRENGTH,
    STEERED_SAMPLING,
    Contrast,
    Job,
    MapFile,
    Prompt,
    SamplingParams,
    is_faithful,
)
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.protocol.paging import hash_pages
from counterpoint.protocol.request import Request, Steering
from counterpoint.text.template import turn


class Frontend:
    """Safe to call from several threads."""

    def __init__(self, info: ModelInfo, registry: Registry, policy: Policy) -> None:
        self.registry, self.policy = registry, policy
        self.grammars = GrammarChecker(info.tokenizer)
        try:
            self.contexts = ContextBuilder(info.tokenizer)
            self.adopt(info)
            for name, objective in registry.catalog.objectives.items():
                self.check_objective(name, objective)
        except RequestError as error:
            raise StartupError(str(error)) from None

    def adopt(self, info: ModelInfo) -> None:
        """Serve another engine with the same tokenizer, whose cache may have another size."""
        self.info, self._guard_planner = info, GuardPlanner(self.contexts, info)

    def check_objective(self, name: str, objective: Objective) -> None:
        """Raise unless its two prompts reach the model as different tokens."""
        self._contrast({name: 1.0}, {name: objective}, Steering(), TemplateInput([turn("user", "Hello")]))

    def map_path(self, objective: Objective) -> Path:
        return store.path_for(self.info.maps_folder, objective.expert, objective.adversary)

    def map_of(self, objective: Objective) -> MapFile | None:
        return store.find(self.map_path(objective))

    def prepare(self, request: Request, tenant: str = "") -> Job:
        job = self.draft_job(request, tenant)
        for trial in self.grammars.trials(job):
            trial.result()
        return job

    def draft_job(self, request: Request, tenant: str = "") -> Job:
        """A job that may be queued once it has passed `grammars.trials`."""
        request.check_ending()
        objectives = self.policy.objectives_for(request, self.registry.catalog.objectives)
        shares = self.policy.shares(request, objectives)
        plain_sampling, tools = self._sampling(request, self.info.sampling), request.callable_tools()
        schema = None if request.forces_a_call else reply_schema(request.response_format)
        grammar = None if schema is None else f"start: {json_rule(schema, 'response_format')}"

        self._refuse_long_text(request.prompt or "".join(each.content for each in request.messages))
        source, syntax = self.contexts.source_of(request, tools), None
        text = self.contexts.render_plain(source)
        if not isinstance(source, str):
            syntax = self.contexts.syntax.plan(request, tools, text, has_schema=grammar is not None)
            source = source._replace(suffix=self.contexts.syntax.skipped_thought(request, text))
            text += source.suffix
        plain = self._tokenize_plain(text)

        contrast, by_text = self._steered_contexts(request, shares, objectives, source) if shares else (Contrast(), {})
        prompts = list(by_text.values())
        if syntax or not shares:
            prompts.append(Prompt(plain, self.contexts.public_length(plain, source)))
        _refuse_too_many(len(prompts), request.n)
        prompts = [each._replace(page_hashes=hash_pages(each.token_ids, each.public_len, tenant)) for each in prompts]

        is_chat, prefill = request.prompt is None, request.prefill or ""
        job = Job(
            id=uuid.uuid4().hex,
            prompts=prompts,
            conversation=plain,
            max_tokens=token_limit(request, prompts, len(plain), self.info, self.policy.max_tokens),
            contrast=contrast,
            sampling=self._sampling(request, STEERED_SAMPLING) if shares else plain_sampling,
            n=request.n,
            stops=(*filter(None, request.stop), *(self.contexts.stop_strings if is_chat else ())),
            ignore_eos=request.ignore_eos,
            drop_first_space=is_chat and not prefill and self.contexts.drops_first_space,
            tenant=tenant,
            grammar=grammar,
            answer_so_far=self.contexts.syntax.answer_in(prefill) if grammar else "",
            syntax=syntax,
        )
        if shares and self.info.has_guard:
            job = replace(job, guard=self._guard_planner.plan(request, job, by_text, plain_sampling))
        if shares and syntax:
            last_prompt = Contrast(experts=(len(prompts) - 1,))
            job = replace(job, unsteered=replace(job, contrast=last_prompt, sampling=plain_sampling, guard=None))
        return job

    def _steered_contexts(
        self, request: Request, shares: dict[str, float], objectives: dict[str, Objective], source: Source
    ) -> tuple[Contrast, dict[str, Prompt]]:
        steering, maps = self._rule_for(request, {name: objectives[name] for name in shares})
        contrast, by_text = self._contrast(shares, objectives, steering, source, request.n)
        topic = topic_tokens(request, self.contexts.vocabulary) if contrast.rule in RULES_WITH_STRENGTH else ()
        if request.objectives:  # its prompts are client text too
            by_text = {text: prompt._replace(public_len=0) for text, prompt in by_text.items()}
        return replace(contrast, maps=maps, topic=topic), by_text

    def _rule_for(self, request: Request, weighed: dict[str, Objective]) -> tuple[Steering, tuple[MapFile, ...]]:
        """Where `compiled` is only the default, the exact rule stands in for it."""
        steering, maps = self.policy.steering(request), []
        for name, objective in weighed.items() if steering.rule == "compiled" else ():
            file = None if name in request.objectives else self.map_of(objective)
            if file and is_faithful(file.fidelity):
                maps.append(file)
            elif request.steering and request.steering.rule == "compiled":
                raise not_compiled(name, file, is_inline=name in request.objectives)
            else:
                return steering.model_copy(update={"rule": "anchored"}), ()
        return steering, tuple(maps)

    def _sampling(self, request: Request, defaults: SamplingParams) -> SamplingParams:
        size = self.info.tokenizer.vocab_size
        if any(not 0 <= token_id < size for token_id in request.logit_bias):
            raise RequestError(f"logit_bias: token ids run from 0 to {size - 1}.", "logit_bias")
        given = {each.name: getattr(request, each.name) for each in fields(SamplingParams)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})

    def _refuse_long_text(self, text: str) -> None:
        limit = self.info.context_length
        if (fewest_tokens := self.contexts.encoder.fewest_tokens(text, enough=limit)) >= limit:
            raise too_long(limit, f"the messages take at least {fewest_tokens}")

    def _tokenize_plain(self, text: str) -> list[int]:
        self._refuse_long_text(text)  # again, now with the tools, calls and names
        token_ids = self.contexts.tokenize(text)
        if len(token_ids) >= self.info.context_length:
            raise too_long(self.info.context_length, f"the messages take {len(token_ids)}")
        if not token_ids:
            raise RequestError("The prompt is empty.", "prompt")
        return token_ids

    def _contrast(
        self,
        shares: dict[str, float],
        objectives: dict[str, Objective],
        steering: Steering,
        source: Source,
        choices: int = 1,
    ) -> tuple[Contrast, dict[str, Prompt]]:
        experts = [objectives[name].expert for name in shares]
        adversaries = [objectives[name].adversary for name in shares] if steering.rule in ("anchored", "mca") else []
        if steering.rule == "compiled":
            experts = [shared_prompt(shares, objectives, self.policy.floors)]
        texts = list(dict.fromkeys(experts + adversaries))
        _refuse_too_many(len(texts), choices)  # before the work of rendering them

        render, prompts = self.contexts.renderer(source, steering.placement), {}
        for text in texts:
            token_ids = self.contexts.tokenize(render(text))
            prompts[text] = Prompt(token_ids, self.contexts.public_length(token_ids, source, text, steering.placement))
        for name, expert, adversary in zip(shares, experts, adversaries, strict=False):
            if prompts[expert].token_ids == prompts[adversary].token_ids:
                message = f"The chat template gives the expert and the adversary of '{name}' the same tokens."
                raise RequestError(message, "messages")
        contrast = Contrast(
            names=tuple(shares),
            weights=tuple(shares.values()),
            experts=tuple(map(texts.index, experts)),
            adversaries=tuple(map(texts.index, adversaries)),
            **steering.model_dump(exclude={"placement"}),
        )
        return contrast, prompts


def _refuse_too_many(contexts: int, choices: int) -> None:
    if contexts * choices > MAX_CONTEXTS:
        raise RequestError(f"{contexts} contexts times n = {choices} is above the limit of {MAX_CONTEXTS}.", "n")
