"""What can be told from a JSON schema by reading it, without compiling it."""

import json
import math
from collections.abc import Iterator
from typing import Any

from counterpoint.errors import RequestError
from counterpoint.protocol.tools import ResponseFormat

ANY_OBJECT = {"type": "object"}
MAX_SCHEMA_BYTES = 64 * 1024
MAX_OPTIONAL_PROPERTIES = 500  # in one object
MAX_ALTERNATIVES = 1024  # that one allOf multiplies out to
_LABEL_WORDS = 4


def _refuse_hard_shapes(schema: dict[str, Any], param: str) -> None:
    """The two common ways to a huge grammar get a refusal at once, in words that say what to change."""
    for node in _objects(schema):
        optional = _keys(node.get("properties")) - {
            each for each in _list(node.get("required")) if isinstance(each, str)
        }
        if len(optional) > MAX_OPTIONAL_PROPERTIES:
            cause = f"an object has {len(optional)} optional properties, and the limit is {MAX_OPTIONAL_PROPERTIES}"
            raise RequestError(f"{param}: the schema is too complex: {cause}.", param)
        parts = [part for part in _list(node.get("allOf")) if isinstance(part, dict)]
        if math.prod(len(_list(part.get("anyOf") or part.get("oneOf"))) or 1 for part in parts) > MAX_ALTERNATIVES:
            cause = f"an allOf multiplies out to more than {MAX_ALTERNATIVES} alternatives"
            raise RequestError(f"{param}: the schema is too complex: {cause}.", param)


def dictates_text(schema: dict[str, Any]) -> bool:
    """Whether it can put more than a label into a reply."""
    for node in _objects(schema):
        if isinstance(node.get("pattern"), str) or node.get("patternProperties"):
            return True
        literals = [node.get("const"), node.get("enum"), node.get("required"), list(_keys(node.get("properties")))]
        if any(isinstance(each, str) and len(each.split()) > _LABEL_WORDS for each in _values(literals)):
            return True
    return False


def _values(root: Any) -> Iterator[Any]:
    """Every value and key, at any depth."""
    unvisited = [root]
    while unvisited:
        yield (value := unvisited.pop())
        unvisited += [*value, *value.values()] if isinstance(value, dict) else _list(value)


def _objects(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (value for value in _values(schema) if isinstance(value, dict))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _keys(value: Any) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def reply_schema(wanted: ResponseFormat) -> dict[str, Any] | None:
    if wanted.type == "json_schema":
        if wanted.json_schema is None:
            raise RequestError("response_format: 'json_schema' needs a schema in 'json_schema'.", "response_format")
        return wanted.json_schema.definition
    return ANY_OBJECT if wanted.type == "json_object" else None


def json_rule(schema: dict[str, Any], param: str) -> str:
    """In llguidance's Lark."""
    # With fixed spacing, a model can't spend its reply on whitespace.
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": False}
    try:
        rule = "%json " + json.dumps(schema | {"x-guidance": spacing}, allow_nan=False)
    except ValueError:
        raise RequestError(f"{param}: a schema's numbers must be finite.", param) from None
    check_size(rule, param)
    _refuse_hard_shapes(schema, param)
    return rule


def check_size(grammar: str, param: str) -> None:
    if len(grammar) > MAX_SCHEMA_BYTES:
        raise RequestError(f"{param}: the schemas are above the limit of {MAX_SCHEMA_BYTES // 1024} KiB.", param)
