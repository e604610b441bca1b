"""A request's input and an objective prompt become one context's tokens."""

import time
from collections.abc import Callable
from functools import lru_cache

from counterpoint.errors import RequestError
from counterpoint.prepare.described_tools import with_tools_described
from counterpoint.prepare.fitting import MAX_RENDER_SECONDS, TemplateInput, fit
from counterpoint.prepare.reply_syntax import SyntaxPlanner
from counterpoint.prepare.turns import turns_of
from counterpoint.protocol.job import Placement
from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.protocol.request import Request, require_text
from counterpoint.protocol.tools import Function
from counterpoint.text.encoder import Encoder
from counterpoint.text.template import ChatTemplate, common_length, turn
from counterpoint.text.tokenizer import ModelVocabulary

Source = TemplateInput | str  # a conversation to answer, or a text to continue


class ContextBuilder:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.vocabulary = ModelVocabulary(spec)
        tokenizer = self.vocabulary.tokenizer
        bos = spec.special_tokens.get("bos_token", "")
        opening = bos if tokenizer.encode("a").tokens[0] == bos else ""
        self.template = ChatTemplate(spec.chat_template, spec.special_tokens, opening)
        self.encoder = Encoder(self.vocabulary, self.template.sample())
        self.syntax = SyntaxPlanner(self.vocabulary, self.encoder, self.template)
        self.stop_strings = () if self._ends_turns_with_eos() else self.template.stop_strings()
        # A transcript's reply, and any reply in a SentencePiece vocabulary, opens with a space that is not text.
        spaced = tokenizer.encode("a b", add_special_tokens=False).ids[-1:]
        self.drops_first_space = self.template.is_transcript or not tokenizer.decode(spaced).startswith(" ")
        self._empty_context = lru_cache(256)(self._tokenize_empty_context)

    def source_of(self, request: Request, tools: list[Function]) -> Source:
        if request.prompt is not None:
            return request.prompt
        described = [{"type": "function", "function": tool.model_dump(exclude={"strict"})} for tool in tools]
        turns, shown, variables = self.encoder.escape(
            [turns_of(request.messages), described, self.syntax.template_variables(request)]
        )
        conversation = TemplateInput(turns, shown, variables, deadline=time.thread_time() + MAX_RENDER_SECONDS)
        if self.syntax.describes_tools(request, tools):
            conversation = conversation._replace(
                turns=with_tools_described(turns, shown), tools=None, calls_as_text=True
            )
        if request.prefill is not None:
            return conversation._replace(ending="continued turn")
        return conversation._replace(ending="closed turn") if request.add_generation_prompt is False else conversation

    def renderer(self, source: Source, placement: Placement | None = None) -> Callable[[str], str]:
        """A function from an objective prompt to its context's text. With no placement, that is the plain context."""
        if not isinstance(source, str):
            fitted = fit(self.template, source, placement)
            return lambda prompt: fitted.render(self.encoder.escape(prompt))
        if placement == "tail":
            raise RequestError("The 'tail' placement needs messages, not a text to continue.", "steering.placement")
        opening = self.template.opening
        text = source.removeprefix(opening)
        return lambda prompt: f"{opening}{self.encoder.escape(prompt)}\n\n{text}" if placement else opening + text

    def render_plain(self, source: Source) -> str:
        return self.renderer(source)("")

    def tokenize(self, text: str) -> list[int]:
        require_text(text)
        token_ids = self.encoder.encode(text)
        if (highest := max(token_ids, default=0)) >= self.vocabulary.spec.vocab_size:
            spelling = self.vocabulary.tokenizer.id_to_token(highest)
            raise RequestError(f"The text holds the token {spelling!r}, for which the model has no embedding.")
        return token_ids

    def public_length(
        self, token_ids: list[int], source: Source, objective_prompt: str = "", placement: Placement | None = None
    ) -> int:
        """What a context has in common with one for an empty input holds none of the client's text."""
        return common_length(token_ids, self._empty_context(isinstance(source, str), objective_prompt, placement))

    def _tokenize_empty_context(self, is_text: bool, objective_prompt: str, placement: Placement | None) -> list[int]:
        empty = "" if is_text else TemplateInput([turn("user", "")])
        return self.tokenize(self.renderer(empty, placement)(objective_prompt))

    def _ends_turns_with_eos(self) -> bool:
        first = self.encoder.encode(self.template.end_of_turn().lstrip())[:1]
        return bool(first) and first[0] in self.vocabulary.eos_ids
