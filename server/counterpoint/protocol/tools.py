"""The tools that a request offers, and the format that it wants its reply in."""

from typing import Any, Literal

from pydantic import Field, model_validator

from counterpoint.errors import RequestError
from counterpoint.protocol.validation import Model, OpenModel

MAX_TOOLS = 128


class Function(OpenModel):
    name: str = Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")
    description: str = ""
    parameters: dict[str, Any] = Field({"type": "object", "properties": {}, "additionalProperties": False})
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
