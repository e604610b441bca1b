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
        if kind not in ("text", "input_text", "output_text", "reasoning_text", "refusal"):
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
    reasoning_content: Text | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))
    refusal: str = ""
    prefix: bool = False  # DeepSeek's and Mistral's way to have the last message continued

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_would_be_lost(cls, fields: Any) -> Any:
        for name, remedy in {"function_call": "use 'tool_calls'", "audio": "send text"}.items():
            if isinstance(fields, dict) and fields.get(name):
                raise ValueError(f"'{name}' is not supported in a message: {remedy}")
        return fields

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


class ToolSubset(OpenModel):
    mode: Literal["auto", "required"] = "auto"
    tools: list[Tool] = Field(max_length=MAX_TOOLS, fail_fast=True)


class AllowedTools(OpenModel):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class JsonSchema(OpenModel):
    definition: dict[str, Any] = Field({"type": "object"}, alias="schema")

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_bare_schema(cls, fields: Any) -> Any:
        """With no 'schema' any object will do, which must not hide a schema that is one level too high."""
        keywords = {"properties", "items", "enum", "anyOf", "oneOf", "allOf", "$ref"}
        if isinstance(fields, dict) and not fields.get("schema") and keywords & fields.keys():
            raise ValueError("the schema goes one level down, in 'schema'")
        return fields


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
    tool_choice: Literal["none", "auto", "required"] | Tool | AllowedTools = "auto"
    parallel_tool_calls: bool = True

    @property
    def forces_a_call(self) -> bool:
        choice = self.tool_choice
        mode = choice.allowed_tools.mode if isinstance(choice, AllowedTools) else choice
        return mode not in ("auto", "none")

    def callable_tools(self) -> list[Function]:
        choice, functions = self.tool_choice, [tool.function for tool in self.tools]
        if isinstance(choice, str):
            names = set() if choice == "none" else {function.name for function in functions}
        else:
            named = choice.allowed_tools.tools if isinstance(choice, AllowedTools) else [choice]
            names = {tool.function.name for tool in named}
        if names - {function.name for function in functions} or (self.forces_a_call and not names):
            raise RequestError("'tool_choice' asks for a tool that is not in 'tools'.", "tool_choice")
        return [function for function in functions if function.name in names]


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


class TemplateOptions(Model):
    """How a conversation is rendered."""

    chat_template_kwargs: TemplateVariables = {}
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None  # unless the last message is continued


class Request(Options, ToolOptions, TemplateOptions):
    """A conversation to answer, or a text to continue."""

    messages: Messages = []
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


def require_text(text: str) -> None:
    """Python strings can hold halves of surrogate pairs, which are not text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The input is not valid Unicode: {error.reason}.") from None
