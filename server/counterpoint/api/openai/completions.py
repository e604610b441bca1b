"""/v1/completions"""

from collections import Counter
from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from counterpoint.api.openai.body import GenerationBody
from counterpoint.api.openai.choices import ChoicesPresenter
from counterpoint.api.openai.presenter import Json
from counterpoint.protocol.events import Delta
from counterpoint.protocol.reply import Completion
from counterpoint.protocol.tools import ResponseFormat


class CompletionBody(GenerationBody):
    prompt: str
    logprobs: int | None = Field(None, ge=0, le=20)
    response_format: ResponseFormat = ResponseFormat()

    @field_validator("prompt", mode="before")
    @classmethod
    def _one_text(cls, prompt: Any) -> Any:
        if not isinstance(prompt, list):
            return prompt
        if len(prompt) != 1 or not isinstance(prompt[0], str):
            raise ValueError("token ids and batches of prompts are not supported: send one text a request")
        return prompt[0]

    def _own_fields(self) -> dict[str, Any]:
        return {"prompt": self.prompt, "top_logprobs": self.logprobs or 0, "response_format": self.response_format}


class CompletionPresenter(ChoicesPresenter):
    body: CompletionBody
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    @property
    def shows_logprobs(self) -> bool:
        return self.body.logprobs is not None

    @cached_property
    def _spelled(self) -> Counter[int]:
        """How many characters each choice's tokens have come to."""
        return Counter()

    def _choice(self, index: int, part: Completion | Delta) -> Json:
        if not self.shows_logprobs:
            return {"text": part.text, "logprobs": None}
        offsets = []
        for token in part.tokens:
            offsets.append(len(self.body.prompt) + self._spelled[index])
            self._spelled[index] += sum(byte & 0xC0 != 0x80 for byte in token.spelling)  # a character's first byte
        logprobs = {
            "tokens": [token.text for token in part.tokens],
            "token_logprobs": [token.logprob for token in part.tokens],
            "top_logprobs": ({each.text: each.logprob for each in (*token.top, token)} for token in part.tokens),
            "text_offset": offsets,
        }
        return {"text": part.text, "logprobs": logprobs}
