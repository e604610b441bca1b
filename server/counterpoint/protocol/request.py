"""The one request type, in which every route, the CLI and the Python API meet."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import Objective
from counterpoint.protocol.job import (
    DEFAULT_ALPHA,
    DEFAULT_STRENGTH,
    MAX_CONTEXTS,
    RULES_WITH_STRENGTH,
    Placement,
    Rule,
)
from counterpoint.protocol.messages import Messages
from counterpoint.protocol.tools import ToolOptions
from counterpoint.protocol.validation import Model

_MAX_ENTRIES = 1024
_MAX_VARIABLES = 16
_OWN_VARIABLES = {"messages", "conversations", "tools", "documents", "opening", "chat_template"}
_OWN_VARIABLES |= {"add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask", "self"}


class Steering(Model):
    """How the objectives' contexts are built and contrasted."""

    rule: Rule = "anchored"
    strength: float = Field(DEFAULT_STRENGTH, gt=0, le=8)
    alpha: float = Field(DEFAULT_ALPHA, ge=0.01, le=1)
    placement: Placement = "head"
    trace: bool = False

    @model_validator(mode="after")
    def _check_strength(self) -> "Steering":
        if "strength" in self.model_fields_set and self.rule not in RULES_WITH_STRENGTH:
            raise ValueError(f'the rule \'{self.rule}\' has no strength: use "rule": "anchored", or leave it out')
        return self


class Options(Model):
    """What every kind of request may set. Sampling fields left unset depend on whether it is steered."""

    # Weights are checked against the objectives on offer, so that the error can name them.
    preference: Any = Field(None, json_schema_extra={"type": ["object", "array"]})
    steering: Steering | None = None
    objectives: dict[str, Objective] = Field({}, max_length=16)  # prompt pairs for this request alone
    temperature: float | None = Field(None, ge=0, le=100)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)  # 0 and -1: no limit
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = Field({})
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    n: int = Field(1, ge=1, le=MAX_CONTEXTS)
    stop: list[Annotated[str, Field(max_length=256)]] = Field([], max_length=16, fail_fast=True)
    max_tokens: int | None = Field(None, ge=1)
    ignore_eos: bool = False

    @field_validator("logit_bias", "objectives", mode="before")
    @classmethod
    def _count_first(cls, entries: Any) -> Any:
        if isinstance(entries, dict) and len(entries) > _MAX_ENTRIES:  # before each is checked, and each error kept
            raise ValueError(f"there may be at most {_MAX_ENTRIES} entries")
        return entries

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


def _check_variables(variables: Any) -> Any:
    if not isinstance(variables, dict) or len(variables) > _MAX_VARIABLES:
        raise ValueError(f"expected an object of at most {_MAX_VARIABLES} fields")
    for name, value in variables.items():
        if name in _OWN_VARIABLES or name.endswith(("_token", "_tokens")) or not name.isidentifier():
            raise ValueError(f"{quoted(name)} cannot be set")
        if not isinstance(value, bool | int | float | str | None) or len(str(value)) > 4096:
            raise ValueError(f"{quoted(name)} must be true, false, a number or a text of up to 4096 characters")
    return variables


TemplateVariables = Annotated[dict[str, Any], BeforeValidator(_check_variables)]


class TemplateOptions(Model):
    """How a conversation is rendered."""

    chat_template_kwargs: TemplateVariables = Field({})
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None  # unless the last message is continued


class Request(Options, ToolOptions, TemplateOptions):
    """A conversation to answer, or a text to continue."""

    messages: Messages = Field([])
    prompt: str | None = None
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _require_one_input(self) -> "Request":
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("a request needs either 'messages' or 'prompt'")
        return self

    @property
    def prefill(self) -> str | None:
        """The start of the reply, if the last message is to be continued."""
        if self.messages and (self.continue_final_message or self.messages[-1].prefix):
            return self.messages[-1].content
        return None

    def check_ending(self) -> None:
        if self.prefill is None:
            return
        last, param = self.messages[-1], "continue_final_message"
        if last.role != "assistant" or last.tool_calls:
            raise RequestError("Only an assistant's message without tool calls can be continued.", param)
        if self.add_generation_prompt:
            raise RequestError("'add_generation_prompt' starts a new turn, so the last cannot be continued.", param)
        if self.forces_a_call:
            raise RequestError("A message cannot be continued while 'tool_choice' forces a call.", param)


def conversation_of(given: Any) -> Any:
    """A text stands for one user message."""
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def require_text(text: str) -> None:
    """Python strings can hold halves of surrogate pairs, which are not text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The input is not valid Unicode: {error.reason}.") from None
