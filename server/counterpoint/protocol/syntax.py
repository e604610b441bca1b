"""How a reply's thought and tool calls are told from its answer."""

from typing import Any, NamedTuple


class CallSyntax(NamedTuple):
    family: str | None  # None if only the response template knows how calls are written
    parameters: dict[str, dict[str, Any]]  # by tool, the schema of each of its arguments
    most: int | None = None
    grammar: str | None = None  # takes over once a call has begun
    opening: tuple[int, ...] = ()  # tokens that begin a call, if one is forced


class ReplySyntax(NamedTuple):
    response_template: str  # transformers', as JSON
    prefix: str = ""  # what the prompt holds of the reply
    may_think: bool = False
    empty_thought: str = ""  # what would take the reply past its thought at once
    thought_ending: tuple[int, ...] = ()  # tokens that lead from a thought to the answer
    calls: CallSyntax | None = None


def is_free_text(schema: Any) -> bool:
    """Whether a schema takes any string, and nothing else."""
    if not isinstance(schema, dict):
        return False
    return schema.get("type") == "string" and schema.keys() <= {"type", "title", "description", "default", "examples"}
