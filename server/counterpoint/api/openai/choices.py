"""What chat completions and text completions share: a list of choices, whole or in chunks."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from counterpoint.api.openai.presenter import Json, Presenter, frame
from counterpoint.protocol.events import Delta
from counterpoint.protocol.reply import Completion


class ChoicesPresenter(Presenter):
    id_prefix: str
    whole_kind: str
    chunk_kind: str
    no_usage: ClassVar[Json] = {}  # what stands in a chunk that comes before the usage

    @abstractmethod
    def _choice(self, index: int, part: Completion | Delta) -> Json:
        """The route's own fields, for a whole choice or a step of one."""

    def _first_choices(self) -> list[Json]:
        return []

    @property
    def keeps_tokens(self) -> bool:
        return not self.body.stream and (self.shows_logprobs or self.job.contrast.trace)

    @property
    @abstractmethod
    def shows_logprobs(self) -> bool: ...

    def whole(self) -> Json:
        choices = [self._entry(index, choice) for index, choice in enumerate(self.reply.choices)]
        return {**self._envelope(self.whole_kind, choices), "usage": self._usage(), **self.steering()}

    def opening(self) -> Iterator[bytes]:
        self._sent_steering: Json = {}
        yield from (self._chunk([choice]) for choice in self._first_choices())

    def update(self, delta: Delta) -> Iterator[bytes]:
        # Also for a token with no text to show yet, or the stream would seem to stall.
        yield self._chunk([self._entry(delta.choice, delta)])

    def heartbeat(self) -> bytes:
        unfinished = next(index for index, choice in enumerate(self.reply.choices) if not choice.finish_reason)
        return self._chunk([self._entry(unfinished, Delta(self.job.id, unfinished))])

    def closing(self) -> Iterator[bytes]:
        if self.body.stream_options.include_usage:
            yield self._chunk([])
        yield b"data: [DONE]\n\n"

    def _entry(self, index: int, part: Completion | Delta) -> Json:
        return {
            "index": index,
            **self._choice(index, part),
            "finish_reason": part.finish_reason,
            **self.trace(part.tokens),
        }

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        identity = {"id": f"{self.id_prefix}-{self.job.id}", "object": kind, "created": self.created}
        return {**identity, "model": self.model, "choices": choices}

    def _chunk(self, choices: list[Json]) -> bytes:
        chunk, options = self._envelope(self.chunk_kind, choices), self.body.stream_options
        if self.steering() != self._sent_steering:  # in the first chunk, and again if the guard acts after that
            self._sent_steering = self.steering()
            chunk |= self._sent_steering
        if options.include_usage:
            chunk |= {"usage": self._usage()} if options.continuous_usage_stats or not choices else self.no_usage
        return frame(chunk)

    def _usage(self) -> Json:
        prompt, completion = self.reply.prompt_tokens, self.reply.completion_tokens
        usage: Json = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        usage["prompt_tokens_details"] = {"cached_tokens": self.reply.cached_tokens}
        if self.job.syntax and self.job.syntax.may_think:
            usage["completion_tokens_details"] = {"reasoning_tokens": self.reply.reasoning_tokens}
        return usage
