"""How each family of models writes a thought and a tool call.

A `field` is one of a transformers response template, and reads what the other entries write. In those, a line break
may be left out.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

_NAME = r"(?P<name>[\w.:-]{1,128})"


class ThoughtFamily(NamedTuple):
    opening: str
    closing: str
    after_closing: str = "\n"
    answer_opening: str = ""  # where the answer has a header of its own
    fields: dict[str, Any] | None = None  # if the markers do not say it all

    @property
    def ending(self) -> str:
        return f"\n{self.closing}{self.after_closing}"


class ArgumentTags(NamedTuple):
    """For arguments that are not one JSON object."""

    before_key: str
    after_key: str
    after_value: str
    separator: str = ""
    quote: str = ""  # around a string; with none, only its schema tells one from a number
    sorts_keys: bool = False


class CallFamily(NamedTuple):
    signature: tuple[str, ...]  # texts that all stand in the family's chat templates
    field: dict[str, Any]
    trigger: str  # a pattern for the start of a call, in which NAMES stands for the tools'
    opening: str  # what makes the model call
    before_name: tuple[str, ...]  # alternatives
    before_arguments: tuple[str, ...]
    after_arguments: str
    separator: str = ""  # where one opening serves several calls
    ending: str = ""
    tags: ArgumentTags | None = None


def _call_field(opening: str, closing: str, content: str = "json", **content_args: Any) -> dict[str, Any]:
    return {
        "open_pattern": opening,
        "close_pattern": closing,
        "repeats": True,
        "content": content,
        "content_args": content_args,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    }


def _tagged_field(opening: str, closing: str, tag_pattern: str) -> dict[str, Any]:
    return _call_field(opening, closing, "xml-inline", tag_pattern=tag_pattern)


_RECIPIENT = r"(?:\A|<\|start\|>assistant|(?:<\|start\|>assistant)?<\|channel\|>\w+) to=functions\."
_CHANNELS = {
    "thinking": {"open_pattern": r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>", "close": "<|end|>"},
    "header": {"open": ["<|start|>", "<|channel|>"], "close": "<|message|>"},
    "content": {"close": "<|end|>"},
}

THOUGHT_FAMILIES = (
    ThoughtFamily(
        "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", "<|channel|>final<|message|>", _CHANNELS
    ),
    ThoughtFamily("<|channel>thought", "<channel|>", ""),
    ThoughtFamily("[THINK]", "[/THINK]", ""),
    ThoughtFamily("<seed:think>", "</seed:think>"),
    ThoughtFamily("<think>", "</think>"),
)

# In the order in which they are tried, since several share a marker.
CALL_FAMILIES = {
    "qwen3-coder": CallFamily(
        signature=("<tool_call>", "<function="),
        field=_tagged_field(
            rf"\s*<tool_call>\s*<function={_NAME}>",
            r"</function>\s*</tool_call>",
            r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>",
        ),
        trigger="<tool_call>",
        opening="<tool_call>",
        before_name=("\n<function=",),
        before_arguments=(">\n",),
        after_arguments="</function>\n</tool_call>",
        tags=ArgumentTags("<parameter=", ">\n", "\n</parameter>\n"),
    ),
    "glm": CallFamily(
        signature=("<tool_call>", "<arg_key>"),
        field=_tagged_field(
            rf"\s*<tool_call>{_NAME}\s*(?=<arg_key>|</tool_call>)",
            "</tool_call>",
            r"<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
        ),
        trigger="<tool_call>",
        opening="<tool_call>",
        before_name=("",),
        before_arguments=("\n",),
        after_arguments="</tool_call>",
        tags=ArgumentTags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"),
    ),
    "gemma": CallFamily(
        signature=("<|tool_call>",),
        field=_call_field(
            rf"\s*<\|tool_call>call:{_NAME}(?=\{{)",
            r"<tool_call\|>",
            unquoted_keys=True,
            string_delims=[['<|"|>', '<|"|>']],
        ),
        trigger=r"<\|tool_call>",
        opening="<|tool_call>",
        before_name=("call:",),
        before_arguments=("{",),
        after_arguments="}<tool_call|>",
        tags=ArgumentTags("", ":", "", separator=",", quote='<|"|>', sorts_keys=True),
    ),
    "gpt-oss": CallFamily(
        signature=("<|channel|>", "functions."),
        field=_call_field(
            rf"{_RECIPIENT}{_NAME}(?:[ a-z]|<\|channel\|>|<\|constrain\|>){{0,40}}<\|message\|>",
            r"<\|call\|>|<\|end\|>",
        ),
        trigger=_RECIPIENT,
        opening="<|end|><|start|>assistant<|channel|>commentary to=functions.",
        before_name=("",),
        before_arguments=tuple(
            f"{channel}{kind}<|message|>"
            for channel in ("", "<|channel|>commentary")
            for kind in ("", " json", " <|constrain|>json")
        ),
        after_arguments="",
    ),
    "mistral": CallFamily(
        signature=("[TOOL_CALLS]", "[ARGS]"),
        field=_call_field(rf"\s*\[TOOL_CALLS\]{_NAME}\[ARGS\]", r'(?<=\})(?![\]}]|, ["{])'),
        trigger=r"\[TOOL_CALLS\]",
        opening="[TOOL_CALLS]",
        before_name=("",),
        before_arguments=("[ARGS]",),
        after_arguments="",
    ),
    "mistral-list": CallFamily(
        signature=("[TOOL_CALLS]",),
        field=_call_field(
            rf'(?:\s*\[TOOL_CALLS\] ?\[|(?<=\}}), )\{{"name": "{_NAME}", "arguments": ',
            r'(?<=\})(?:, "id": "\w+")?\}\]?',
        ),
        trigger=r"\[TOOL_CALLS\]",
        opening="[TOOL_CALLS]",
        before_name=('[{"name": "', ' [{"name": "'),
        before_arguments=('", "arguments": ',),
        after_arguments="}",
        separator=', {"name": "',
        ending="]",
    ),
    "hermes": CallFamily(
        signature=("<tool_call>",),
        field=_call_field(rf'\s*<tool_call>\s*\{{"name": "{_NAME}", "arguments": ', r"(?<=\})\}\s*</tool_call>"),
        trigger="<tool_call>",
        opening="<tool_call>",
        before_name=('\n{"name": "',),
        before_arguments=('", "arguments": ',),
        after_arguments="}\n</tool_call>",
    ),
    "llama3": CallFamily(
        signature=("<|start_header_id|>", '"parameters": '),
        field=_call_field(
            rf'(?:(?<=\}});)?\s*(?:<\|python_tag\|>)?\{{(?:"type": "function", )?"name": "{_NAME}", "parameters": ',
            r"(?<=\})\}(?![\]}]|, \")",
        ),
        # With no marker of its own, only the name tells a call from other JSON.
        trigger=r'\{(?:"type": "function", )?"name": "(?=(?:NAMES)")',
        opening='{"name": "',
        before_name=("",),
        before_arguments=('", "parameters": ',),
        after_arguments="}",
    ),
}
DESCRIBED_FAMILY = "hermes"  # in which a model is asked to call if its template has no place for tools


def thought_family_of(template: str, added_tokens: Collection[str]) -> ThoughtFamily | None:
    return next((each for each in THOUGHT_FAMILIES if each.opening in template or each.opening in added_tokens), None)


def call_family_of(template: str) -> str | None:
    return next((name for name, each in CALL_FAMILIES.items() if all(map(template.__contains__, each.signature))), None)
