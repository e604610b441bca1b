"""Turns a request into a job: weights, contexts, limits and defaults. Every refusal happens here, before queueing."""

import uuid
from dataclasses import dataclass, fields, replace

from counterpoint.engine.pages import room_to_generate
from counterpoint.errors import RequestError, StartupError
from counterpoint.job import Contrast, Job, Prompt, Sampling
from counterpoint.objectives.preference import shares_of
from counterpoint.objectives.registry import Registry
from counterpoint.request import MAX_CONTEXTS, Request, Steering
from counterpoint.settings import EngineSettings
from counterpoint.text.contexts import ContextBuilder
from counterpoint.text.template import Turn, turn
from counterpoint.text.tokenizer import TokenizerSpec

_STEERED_DEFAULTS = Sampling(temperature=1.0, top_p=0.95)


@dataclass(frozen=True)
class ModelInfo:
    """What a loaded engine tells its front end."""

    tokenizer: TokenizerSpec
    context_length: int
    page_count: int
    sampling: Sampling  # the model's own defaults, for plain requests
    description: str


class Frontend:
    def __init__(self, info: ModelInfo, registry: Registry, settings: EngineSettings) -> None:
        self.info, self.registry, self.settings = info, registry, settings
        try:
            self.contexts = ContextBuilder(info.tokenizer)
            for name in registry.objectives:
                self._contrast({name: 1.0}, Steering(), [turn("user", "Hello")])
        except RequestError as error:
            raise StartupError(str(error)) from None

    def prepare(self, request: Request, tenant: str = "") -> Job:
        """Safe to call from several threads."""
        shares = self._shares(request)
        sampling = self._sampling(request, _STEERED_DEFAULTS if shares else self.info.sampling)
        turns = self.contexts.turns(request)
        conversation = self._tokenize_conversation(turns)
        contrast, prompts = Contrast(), [Prompt(conversation)]
        if shares:
            contrast, prompts = self._contrast(shares, request.steering or Steering(), turns, request.n)
        return Job(
            id=uuid.uuid4().hex,
            prompts=prompts,
            conversation=conversation,
            max_tokens=self._token_limit(request, prompts, len(conversation)),
            contrast=contrast,
            sampling=sampling,
            n=request.n,
            stops=(*filter(None, request.stop), *self.contexts.template.stops),
            ignore_eos=request.ignore_eos,
            drop_first_space=self.contexts.drops_first_space,
            tenant=tenant,
        )

    def _shares(self, request: Request) -> dict[str, float]:
        if request.preference is not None:
            return shares_of(request.preference, self.registry.objectives, self.settings.vector)
        if request.steering is not None:
            raise RequestError("'steering' needs a 'preference' to steer by.", "steering")
        return {}

    def _sampling(self, request: Request, defaults: Sampling) -> Sampling:
        size = self.info.tokenizer.vocab_size
        if any(not 0 <= token_id < size for token_id in request.logit_bias):
            raise RequestError(f"logit_bias: token ids run from 0 to {size - 1}.", "logit_bias")
        given = {each.name: getattr(request, each.name) for each in fields(Sampling)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})

    def _tokenize_conversation(self, turns: list[Turn]) -> list[int]:
        text = self.contexts.render(turns)
        fewest_tokens = len(text) // self.contexts.longest_token
        if fewest_tokens >= self.info.context_length:
            raise self._too_long(f"the messages take more than {fewest_tokens}")
        tokens = self.contexts.tokenize(text)
        if len(tokens) >= self.info.context_length:
            raise self._too_long(f"the messages take {len(tokens)}")
        return tokens

    def _contrast(
        self, shares: dict[str, float], steering: Steering, turns: list[Turn], choices: int = 1
    ) -> tuple[Contrast, list[Prompt]]:
        objectives = [self.registry.objectives[name] for name in shares]
        experts = [objective.expert for objective in objectives]
        adversaries = [] if steering.rule == "ensemble" else [objective.adversary for objective in objectives]
        texts = list(dict.fromkeys(experts + adversaries))
        if len(texts) * choices > MAX_CONTEXTS:
            message = f"{len(texts)} contexts times n = {choices} is above the limit of {MAX_CONTEXTS}."
            raise RequestError(message, "n")
        prompts = {text: self.contexts.build(turns, text, steering.placement) for text in texts}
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
        in_cache = room_to_generate(prompts, request.n, self.info.page_count)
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
