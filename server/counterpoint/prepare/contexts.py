"""A conversation and an objective prompt become one context's tokens."""

import json
from typing import Any, NamedTuple

from pydantic_core import from_json

from counterpoint.errors import RequestError
from counterpoint.protocol.job import Prompt, ThoughtSyntax
from counterpoint.protocol.request import Function, Message, Placement, Request, require_text
from counterpoint.text.template import ChatTemplate, Turn, common_length, paragraphs, turn
from counterpoint.text.thoughts import learn_markers
from counterpoint.text.tokenizer import Encoder, TokenizerSpec, Vocabulary
from counterpoint.text.tools import learn_call_format


class TemplateInput(NamedTuple):
    """A request's input, ready for the template: turns and tools, or else a text to continue."""

    turns: list[Turn]
    tools: list[dict[str, Any]] | None = None
    text: str | None = None
    variables: dict[str, Any] | None = None


class ContextBuilder:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.vocabulary = Vocabulary(spec)
        tokenizer = self.vocabulary.tokenizer
        bos = spec.special_tokens.get("bos_token", "")
        opening = bos if tokenizer.encode("a").tokens[0] == bos else ""
        self.template = ChatTemplate(spec.chat_template, spec.special_tokens, opening)
        self.encoder = Encoder(self.vocabulary, self.template.sample)
        spoken = [
            each for each in self.encoder.encode(self.template.written_call()) if each not in self.vocabulary.silent
        ]
        self.call_format = learn_call_format(b"".join(map(self.vocabulary.spell, spoken)).decode(errors="ignore"))
        added = [token.content for token in self.vocabulary.added.values()]
        self._thought_markers = learn_markers(spec.chat_template or "", added)
        self.longest_token = max(map(len, tokenizer.get_vocab()))
        # A transcript's reply, and any reply in a SentencePiece vocabulary, opens with a space that is not text.
        spaced = tokenizer.encode("a b", add_special_tokens=False).ids[-1:]
        self.drops_first_space = self.template.is_transcript or not tokenizer.decode(spaced).startswith(" ")

    def conversation(self, request: Request, tools: list[Function]) -> TemplateInput:
        described = [{"type": "function", "function": tool.model_dump(exclude={"strict"})} for tool in tools]
        turns = list(map(self._turn, request.messages))
        turns, described, variables = self.encoder.shield([turns, described, request.chat_template_kwargs])
        return TemplateInput(turns, described, request.prompt, variables)

    def thought_syntax(self, tokens: list[int], constrained: bool) -> ThoughtSyntax | None:
        """How the reply to these tokens would think. A grammar leaves no room for a thought that has not begun."""
        if self._thought_markers is None:
            return None
        opening, closing = self._thought_markers
        ending = b"".join(map(self.vocabulary.spell, tokens[-len(closing) - 4 :])).rstrip()
        begun = ending.endswith(opening.encode())
        over = ending.endswith(closing.encode()) or (constrained and not begun)
        return None if over else ThoughtSyntax(opening, closing, begun)

    def _turn(self, message: Message) -> Turn:
        result = turn("system" if message.role == "developer" else message.role, message.content)
        result |= message.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_none=True)
        calls = [
            {"name": call.function.name, "arguments": _parsed(call.function.arguments)} for call in message.tool_calls
        ]
        if calls and self.call_format:
            pairs = zip(message.tool_calls, calls, strict=True)
            result["tool_calls"] = [
                {"id": call.id, "type": "function", "function": function} for call, function in pairs
            ]
        elif calls:  # the template would drop them
            result["content"] = paragraphs(message.content, *(json.dumps(call, ensure_ascii=False) for call in calls))
        return result

    def render(self, conversation: TemplateInput, objective_prompt: str = "", placement: Placement = "head") -> str:
        turns, tools, text, variables = conversation
        prompt: str = self.encoder.shield(objective_prompt)
        if text is not None:
            if placement == "tail":
                raise RequestError("The 'tail' placement needs messages, not a text to continue.", "steering.placement")
            opening = self.template.opening
            return opening + (prompt and prompt + "\n\n") + text.removeprefix(opening)
        if placement == "head":
            return self.template.render(self.template.arrange(turns, prompt), tools, variables)
        last = max((index for index, each in enumerate(turns) if each["role"] == "user"), default=None)
        if last is None:
            raise RequestError("The 'tail' placement needs a user message.", "steering.placement")
        extended = turns[last] | {"content": paragraphs(turns[last]["content"], prompt)}
        return self.template.render(
            self.template.arrange([*turns[:last], extended, *turns[last + 1 :]]), tools, variables
        )

    def tokenize(self, text: str) -> list[int]:
        require_text(text)
        return self.encoder.encode(text)

    def build(self, conversation: TemplateInput, objective_prompt: str, placement: Placement) -> Prompt:
        tokens = self.tokenize(self.render(conversation, objective_prompt, placement))
        # What the context has in common with one for an empty conversation holds none of the client's text.
        empty = TemplateInput([turn("user", "")], text=conversation.text and "")
        return Prompt(tokens, common_length(tokens, self.tokenize(self.render(empty, objective_prompt, placement))))


def _parsed(arguments: str) -> Any:
    """Templates expect a call's arguments as an object."""
    try:
        return from_json(arguments or "{}")
    except ValueError:
        raise RequestError("A tool call's 'arguments' must be JSON.", "messages") from None
