"""The one request type, in which every route, the CLI and the Python API meet."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import Objective
from counterpoint.protocol.job import MAX_CONTEXTS, Rule

MAX_MESSAGES = 2048
MAX_TOOLS = 128
_MAX_ENTRIES = 1024
MAX_FIELDS = 128
_MAX_VARIABLES = 16
_OWN_VARIABLES = {"messages", "conversations", "tools", "documents", "opening", "chat_template"}
_OWN_VARIABLES |= {"add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask", "self"}

Placement = Literal["head", "tail"]


class Model(BaseModel):
    """Null means absent, and numbers are finite."""

    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if len(fields) > MAX_FIELDS:
            raise ValueError(f"an object may have at most {MAX_FIELDS} fields")
        return {key: value for key, value in fields.items() if value is not None}


def _join_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "input_text", "output_text", "refusal"):
            raise ValueError(f"content parts of type {quoted(kind)} are not supported: send text")
        texts.append(part.get("refusal" if kind == "refusal" else "text"))
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("a text part needs a string in 'text'")
    return "\n".join(texts)


Text = Annotated[str, BeforeValidator(_join_text_parts)]


class OpenModel(Model):
    """One of OpenAI's objects, which gain fields all the time."""

    model_config = ConfigDict(extra="ignore")


class CalledFunction(OpenModel):
    name: str
    arguments: str = "{}"


class ToolCall(OpenModel):
    id: str = ""
    function: CalledFunction


class Message(OpenModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text = ""
    name: str | None = None
    tool_calls: list[ToolCall] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))

    @model_validator(mode="after")
    def _require_content(self) -> "Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs 'content'")
        return self


class Function(OpenModel):
    name: str = Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
    strict: bool = False


class Tool(OpenModel):
    type: Literal["function"] = "function"
    function: Function


class JsonSchema(OpenModel):
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(OpenModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_misplaced_schema(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("schema") is not None:
            raise ValueError("a schema goes in 'json_schema.schema', under the type 'json_schema'")
        return fields


class ToolOptions(Model):
    """What shapes a reply into JSON or a call."""

    response_format: ResponseFormat = ResponseFormat()
    tools: list[Tool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True


class Steering(Model):
    """How the objectives' contexts are built and contrasted."""

    rule: Rule = "anchored"
    strength: float = Field(2.0, gt=0, le=8)
    alpha: float = Field(0.1, ge=0.01, le=1)
    placement: Placement = "head"
    trace: bool = False

    @model_validator(mode="after")
    def _check_strength(self) -> "Steering":
        if "strength" in self.model_fields_set and self.rule != "anchored":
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
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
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


Messages = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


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


class Request(Options, ToolOptions):
    """A conversation to answer, or a text to continue."""

    messages: Messages = []
    prompt: str | None = None
    chat_template_kwargs: TemplateVariables = {}
    top_logprobs: int = Field(0, ge=0, le=20)

    @model_validator(mode="after")
    def _require_one_input(self) -> "Request":
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("a request needs either 'messages' or 'prompt'")
        return self


def require_text(text: str) -> None:
    """Python strings can hold halves of surrogate pairs, which are not text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The input is not valid Unicode: {error.reason}.") from None
