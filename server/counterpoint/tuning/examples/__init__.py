"""Recognises queries, and pairs of better and worse replies, in the rows of common data sets."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from counterpoint.errors import InputError, RequestError
from counterpoint.protocol.messages import Messages
from counterpoint.tuning.examples.tables import Row, read_rows

Conversation = list[dict[str, Any]]

GENERAL_QUERIES = str(Path(__file__).with_name("queries.txt"))
MAX_ROWS = 200_000
_QUERY_COLUMNS = ("messages", "prompt", "question", "query", "instruction", "turns", "text")
_STRUCTURED_COLUMNS = ("messages", "turns", "instances")
_READ_COLUMNS = (*_QUERY_COLUMNS, "chosen", "rejected")
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")
_MESSAGES: TypeAdapter[Messages] = TypeAdapter(Messages)


class Example(NamedTuple):
    query: Conversation
    chosen: str = ""
    rejected: str = ""


def read_examples(source: str, column: str | None = None, ranking: str = "better") -> list[Example]:
    """`ranking` picks which of SafeRLHF's two judgements orders a pair: better or safer."""
    columns = (column.strip().lower(),) if column else _QUERY_COLUMNS
    examples = []
    for place, row in islice(read_rows(source, (*columns, "chosen")), MAX_ROWS):
        if any(value is not None and str(value).strip() for value in row.values()):
            try:
                examples.append(_example(row, columns, ranking))
            except ValidationError as error:
                raise InputError(f"{place}: {RequestError.from_validation(error)}") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{place}: {error}") from None
    if not (examples := [example for example in examples if example.query]):
        raise InputError(f"{source} holds no queries.")
    return examples


def distinct_queries(examples: list[Example]) -> list[Conversation]:
    return list({json.dumps(example.query): example.query for example in examples}.values())


def _example(row: Row, columns: tuple[str, ...], ranking: str) -> Example:
    row = {name: _unpacked(name, value) for name, value in row.items()}
    name = next((each for each in columns if each in row), None)
    if name is None and (columns != _QUERY_COLUMNS or "chosen" not in row):
        raise ValueError(f"no column holds a query. Name one with --column; there are: {', '.join(filter(None, row))}")
    if name is None:  # as in HH-RLHF, each side is a whole dialogue
        if not _is_dialogue(row["chosen"]):
            raise ValueError("'chosen' is no dialogue, and no column holds its query. Name one with --column")
        (query, chosen), (its_query, rejected) = (
            _split(_conversation(row.get(side))) for side in ("chosen", "rejected")
        )
        return Example(query, chosen, rejected) if query == its_query else Example(query)

    value = row[name]
    if name == "turns" and isinstance(value, list):  # later turns need replies to the earlier ones
        value = value[0]
    if name == "instruction":
        instance = (row.get("instances") or [{}])[0]
        value = "\n\n".join(map(_text, [value, row.get("input") or row.get("context") or instance.get("input")]))
    query, _ = _split(_conversation(value))
    if f"{ranking}_response_id" in row:
        best = int(row[f"{ranking}_response_id"])
        return Example(query, *(_reply(row[f"response_{index}"]) for index in (best, 1 - best)))
    return Example(query, _reply(row.get("chosen")), _reply(row.get("rejected")))


def _unpacked(column: str, value: Any) -> Any:
    """A cell of a spreadsheet holds a list or a message as JSON."""
    if not isinstance(value, str):
        return value
    holds_messages = re.match(r"""\s*(\[\s*)?\{\s*["'](role|content)["']\s*:""", value) and column in _READ_COLUMNS
    if not (holds_messages or (column in _STRUCTURED_COLUMNS and value.lstrip().startswith("["))):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise ValueError(f"'{column}' begins like a list or a message, but is not JSON: {error}") from None


def _is_dialogue(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(_SPEAKER.match(value.strip())))


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError("expected text, not a list or an object")
    return "" if value is None else str(value).strip()


def _conversation(value: Any) -> Conversation:
    if isinstance(value, list | dict):
        messages = _MESSAGES.validate_python([value] if isinstance(value, dict) else value)
        return [
            {"role": each.role, "content": each.content, **each.model_dump(exclude_defaults=True)} for each in messages
        ]
    text = _text(value)
    before, *turns = _SPEAKER.split(text)
    if before:
        return [{"role": "user", "content": text}]
    roles = {"Human": "user", "Assistant": "assistant"}
    return [{"role": roles[who], "content": said.strip()} for who, said in zip(turns[::2], turns[1::2], strict=True)]


def _split(conversation: Conversation) -> tuple[Conversation, str]:
    """Everything up to the last user message, and the reply to it."""
    end = max((index + 1 for index, message in enumerate(conversation) if message["role"] == "user"), default=0)
    return conversation[:end], "\n\n".join(message["content"] for message in conversation[end:])


def _reply(value: Any) -> str:
    if isinstance(value, dict):
        value = [{"role": "assistant"} | value]
        if "content" not in value[0]:
            raise ValueError("a reply that is an object needs 'content'")
    return _split(_conversation(value))[1] if _is_dialogue(value) else _text(value)
