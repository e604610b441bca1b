"""Turns a request into a job: weights, contexts, limits and defaults."""

import uuid
from dataclasses import fields, replace
from pathlib import Path

from counterpoint.compiled import store
from counterpoint.errors import RequestError, StartupError
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.constraints import constraints_of
from counterpoint.prepare.contexts import ContextBuilder, Source
from counterpoint.prepare.fitting import TemplateInput
from counterpoint.prepare.grammar_check import GrammarChecker
from counterpoint.prepare.guard_plan import GuardPlanner
from counterpoint.prepare.limits import token_limit, too_long
from counterpoint.prepare.policy import Policy
from counterpoint.prepare.rule_choice import not_compiled, shared_prompt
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
from counterpoint.protocol.tools import Function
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
        sampling = self._sampling(request, STEERED_SAMPLING if shares else self.info.sampling)
        tools, notice = self._tools(request)
        grammar, calls = constraints_of(request, tools, self.contexts.call_format)

        self._refuse_long_text(request.prompt or "".join(each.content for each in request.messages))
        source = self.contexts.source_of(request, tools)
        plain = self._tokenize_plain(source)
        if shares:
            steering, maps = self._rule_for(request, {name: objectives[name] for name in shares})
            contrast, by_text = self._contrast(shares, objectives, steering, source, request.n)
            contrast = replace(contrast, maps=maps)
        else:
            contrast, by_text = Contrast(), {"": Prompt(plain, self.contexts.public_length(plain, source))}
        prompts = list(by_text.values())
        if contrast.rule in RULES_WITH_STRENGTH:
            contrast = replace(contrast, topic=topic_tokens(request, self.contexts.vocabulary))
        if request.objectives:  # its prompts are client text too
            prompts = [prompt._replace(public_len=0) for prompt in prompts]
        prompts = [each._replace(page_hashes=hash_pages(each.token_ids, each.public_len, tenant)) for each in prompts]

        is_chat, prefill = request.prompt is None, request.prefill or ""
        job = Job(
            id=uuid.uuid4().hex,
            prompts=prompts,
            conversation=plain,
            max_tokens=token_limit(request, prompts, len(plain), self.info, self.policy.max_tokens),
            contrast=contrast,
            sampling=sampling,
            n=request.n,
            stops=(*filter(None, request.stop), *(self.contexts.stop_strings if is_chat else ())),
            ignore_eos=request.ignore_eos,
            drop_first_space=is_chat and not prefill and self.contexts.drops_first_space,
            notice=notice,
            tenant=tenant,
            grammar=grammar,
            answer_so_far=self.contexts.answer_in(prefill) if grammar else "",
            calls=calls,
            thoughts=self.contexts.thought_syntax(plain, prefill, grammar is not None) if is_chat else None,
        )
        if not (shares and self.info.has_guard):
            return job
        plain_sampling = self._sampling(request, self.info.sampling)
        return replace(job, guard=self._guard_planner.plan(request, job, by_text, plain_sampling))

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

    def _tools(self, request: Request) -> tuple[list[Function], str | None]:
        """The tools to show the model, and a notice if some that were offered can't be."""
        tools = request.callable_tools()
        if tools and self.contexts.call_format is None:
            cause = "this model's chat template does not support tools with JSON calls"
            if request.forces_a_call:
                raise RequestError(f"'tool_choice' cannot force a call: {cause}.", "tool_choice")
            return [], f"tools were left out: {cause}"
        return tools, None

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

    def _tokenize_plain(self, source: Source) -> list[int]:
        text = self.contexts.render_plain(source)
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
        if len(texts) * choices > MAX_CONTEXTS:
            message = f"{len(texts)} contexts times n = {choices} is above the limit of {MAX_CONTEXTS}."
            raise RequestError(message, "n")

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
