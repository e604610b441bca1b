"""A finished reply, gathered from the engine's deltas."""

from dataclasses import dataclass, field
from typing import Any

from counterpoint.protocol.events import Call, Delta, FinishReason, Token
from counterpoint.protocol.job import Job


@dataclass
class Completion:
    text: str = ""
    tokens: list[Token] = field(default_factory=list, repr=False)  # those in the text: no EOS, no stop string
    finish_reason: FinishReason | None = None
    calls: tuple[Call, ...] = ()
    reasoning: str = ""


@dataclass
class Reply:
    choices: list[Completion]
    steering: dict[str, Any] | None  # the weights, the rule, the number of contexts, and if the guard set them aside
    prompt_tokens: int
    notice: None = None  # a request is served whole or refused, so there is nothing to tell
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = field(default=0, compare=False)  # of the prompt

    @classmethod
    def begin(cls, job: Job) -> "Reply":
        contrast = job.contrast
        weights = dict(zip(contrast.names, contrast.weights, strict=False))
        steering = {"weights": weights, "rule": contrast.rule, "contexts": len(job.prompts), "guarded": False}
        choices = [Completion() for _ in range(job.n)]
        return cls(choices, steering if weights else None, len(job.conversation))

    def add(self, delta: Delta) -> None:
        choice = self.choices[delta.choice]
        choice.text += delta.text
        choice.reasoning += delta.reasoning
        choice.tokens += delta.tokens
        choice.finish_reason = delta.finish_reason
        for piece in delta.calls:
            *earlier, last = (*choice.calls, Call(piece.id, piece.name, "")) if piece.id else choice.calls
            choice.calls = (*earlier, last._replace(arguments=last.arguments + piece.arguments))
        self.completion_tokens += 1
        self.reasoning_tokens += delta.thinking
        if delta.guarded and self.steering:
            self.steering = self.steering | {"guarded": True}
        if delta.admission:
            self.cached_tokens = delta.admission.cached_tokens

    @property
    def guarded(self) -> bool:
        return bool(self.steering and self.steering["guarded"])

    @property
    def finished(self) -> bool:
        return all(choice.finish_reason for choice in self.choices)

    @property
    def text(self) -> str:
        """The first choice's text."""
        return self.choices[0].text
