"""Turns a request into a job: weights, contexts, limits and defaults. Every refusal happens here, before queueing."""

import uuid
from dataclasses import fields, replace

from counterpoint.engine.kv_cache import room_to_generate
from counterpoint.engine.process.messages import ModelInfo
from counterpoint.errors import RequestError, StartupError
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.contexts import ContextBuilder, TemplateInput
from counterpoint.prepare.grammar import constraints_of
from counterpoint.prepare.policy import Policy
from counterpoint.protocol.job import MAX_CONTEXTS, Contrast, Job, Prompt, SamplingParams
from counterpoint.protocol.request import Function, Request, Steering, Tool
from counterpoint.settings import EngineSettings
from counterpoint.text.template import turn

_STEERED_DEFAULTS = SamplingParams(temperature=1.0, top_p=0.95)


class Frontend:
    def __init__(self, info: ModelInfo, registry: Registry, settings: EngineSettings) -> None:
        self.info, self.registry, self.settings = info, registry, settings
        self.policy = Policy(settings, registry)
        try:
            self.contexts = ContextBuilder(info.tokenizer)
            for name, objective in registry.catalog.objectives.items():
                self.check_objective(name, objective)
        except RequestError as error:
            raise StartupError(str(error)) from None

    def check_objective(self, name: str, objective: Objective) -> None:
        """Raise unless its two prompts reach the model as different tokens."""
        self._contrast({name: 1.0}, {name: objective}, Steering(), TemplateInput([turn("user", "Hello")]))

    def prepare(self, request: Request, tenant: str = "") -> Job:
        """Safe to call from several threads."""
        objectives = self.policy.on_offer(request, self.registry.catalog.objectives)
        shares = self.policy.shares(request, objectives)
        sampling = self._sampling(request, _STEERED_DEFAULTS if shares else self.info.sampling)
        tools, notice = self._tools(request)
        self._refuse_too_many_characters(
            len(request.prompt or "") + sum(len(each.content) for each in request.messages)
        )
        conversation = self.contexts.conversation(request, tools)
        tokens = self._tokenize_conversation(conversation)
        contrast, prompts = Contrast(), [Prompt(tokens)]
        if shares:
            contrast, prompts = self._contrast(
                shares, objectives, request.steering or Steering(), conversation, request.n
            )
        if request.objectives:  # its prompts are client text too
            prompts = [prompt._replace(public=0) for prompt in prompts]
        is_chat = request.prompt is None
        grammar, calls = constraints_of(request, tools, self.contexts.call_format, self.contexts.vocabulary)
        return Job(
            id=uuid.uuid4().hex,
            prompts=prompts,
            conversation=tokens,
            max_tokens=self._token_limit(request, prompts, len(tokens)),
            contrast=contrast,
            sampling=sampling,
            n=request.n,
            stops=(*filter(None, request.stop), *(self.contexts.template.stops if is_chat else ())),
            ignore_eos=request.ignore_eos,
            drop_first_space=is_chat and self.contexts.drops_first_space,
            notice=notice,
            tenant=tenant,
            grammar=grammar,
            calls=calls,
            thoughts=self.contexts.thought_syntax(tokens, grammar is not None) if is_chat else None,
        )

    def _tools(self, request: Request) -> tuple[list[Function], str | None]:
        """The tools to show the model, and a notice if some that were offered can't be."""
        choice = request.tool_choice
        tools = [tool.function for tool in request.tools if choice != "none"]
        if isinstance(choice, Tool):
            tools = [tool for tool in tools if tool.name == choice.function.name]
        forced = choice not in ("auto", "none")
        if forced and not tools:
            raise RequestError("'tool_choice' asks for a tool that is not in 'tools'.", "tool_choice")
        if tools and self.contexts.call_format is None:
            cause = "this model's chat template does not support tools with JSON calls"
            if forced:
                raise RequestError(f"'tool_choice' cannot force a call: {cause}.", "tool_choice")
            return [], f"tools were left out: {cause}"
        return tools, None

    def _sampling(self, request: Request, defaults: SamplingParams) -> SamplingParams:
        size = self.info.tokenizer.vocab_size
        if any(not 0 <= token_id < size for token_id in request.logit_bias):
            raise RequestError(f"logit_bias: token ids run from 0 to {size - 1}.", "logit_bias")
        given = {each.name: getattr(request, each.name) for each in fields(SamplingParams)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})

    def _refuse_too_many_characters(self, count: int) -> None:
        """Spares tokenizing what could not fit even if every token were the longest."""
        if (fewest_tokens := count // self.contexts.longest_token) >= self.info.context_length:
            raise self._too_long(f"the messages take at least {fewest_tokens}")

    def _tokenize_conversation(self, conversation: TemplateInput) -> list[int]:
        text = self.contexts.render(conversation)
        self._refuse_too_many_characters(len(text))
        tokens = self.contexts.tokenize(text)
        if len(tokens) >= self.info.context_length:
            raise self._too_long(f"the messages take {len(tokens)}")
        if not tokens:
            raise RequestError("The prompt is empty.", "prompt")
        return tokens

    def _contrast(
        self,
        shares: dict[str, float],
        on_offer: dict[str, Objective],
        steering: Steering,
        conversation: TemplateInput,
        choices: int = 1,
    ) -> tuple[Contrast, list[Prompt]]:
        objectives = [on_offer[name] for name in shares]
        experts = [objective.expert for objective in objectives]
        adversaries = [] if steering.rule == "ensemble" else [objective.adversary for objective in objectives]
        texts = list(dict.fromkeys(experts + adversaries))
        if len(texts) * choices > MAX_CONTEXTS:
            message = f"{len(texts)} contexts times n = {choices} is above the limit of {MAX_CONTEXTS}."
            raise RequestError(message, "n")
        prompts = {text: self.contexts.build(conversation, text, steering.placement) for text in texts}
        for name, expert, adversary in zip(shares, experts, adversaries, strict=False):
            if prompts[expert].tokens == prompts[adversary].tokens:
                message = f"The chat template gives the expert and the adversary of '{name}' the same tokens."
                raise RequestError(message, "messages")
        contrast = Contrast(
            names=tuple(shares),
            weights=tuple(shares.values()),
            experts=tuple(map(texts.index, experts)),
            adversaries=tuple(map(texts.index, adversaries)),
            **steering.model_dump(exclude={"placement"}),
        )
        return contrast, list(prompts.values())

    def _token_limit(self, request: Request, prompts: list[Prompt], conversation: int) -> int:
        longest = max(len(prompt.tokens) for prompt in prompts)
        wanted = min(request.max_tokens or 1, self.settings.max_tokens)
        in_context = self.info.context_length - longest
        if in_context < wanted:
            beside = f", the longest objective prompt {longest - conversation}" if longest > conversation else ""
            raise self._too_long(f"the messages take {conversation}{beside} and the reply {wanted}")
        in_cache = room_to_generate(prompts, request.n, self.info.page_count, self.info.shares_pages)
        if in_cache < wanted:
            raise RequestError(
                f"This request can never fit the server's KV cache: its {len(prompts) * request.n} contexts of up to "
                f"{longest} tokens leave room for a reply of {max(in_cache, 0)}. Shorten the messages or the reply, "
                "lower n, weigh fewer objectives, or use the 'tail' placement.",
                "messages",
                "context_length_exceeded",
            )
        return wanted if request.max_tokens else min(in_context, in_cache, self.settings.max_tokens)

    def _too_long(self, reason: str) -> RequestError:
        # LiteLLM recognises the error by its first words.
        message = f"This model's maximum context length is {self.info.context_length} tokens, but {reason}."
        return RequestError(message, "messages", "context_length_exceeded")
