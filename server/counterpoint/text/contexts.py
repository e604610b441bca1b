"""A conversation and an objective prompt become one context's tokens."""

from counterpoint.errors import RequestError
from counterpoint.job import Prompt
from counterpoint.request import Placement, Request, require_text
from counterpoint.text.template import ChatTemplate, Turn, paragraphs, turn
from counterpoint.text.tokenizer import Encoder, TokenizerSpec, Vocabulary


class ContextBuilder:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.vocabulary = Vocabulary(spec)
        tokenizer = self.vocabulary.tokenizer
        bos = spec.special_tokens.get("bos_token", "")
        opening = bos if tokenizer.encode("a").tokens[0] == bos else ""
        self.template = ChatTemplate(spec.chat_template, spec.special_tokens, opening)
        self.encoder = Encoder(self.vocabulary, self.template.sample)
        self.longest_token = max(map(len, tokenizer.get_vocab()))
        # A transcript's reply, and any reply in a SentencePiece vocabulary, opens with a space that is not text.
        spaced = tokenizer.encode("a b", add_special_tokens=False).ids[-1:]
        self.drops_first_space = self.template.is_transcript or not tokenizer.decode(spaced).startswith(" ")

    def turns(self, request: Request) -> list[Turn]:
        return [
            turn("system" if message.role == "developer" else message.role, self.encoder.shield(message.content))
            for message in request.messages
        ]

    def render(self, turns: list[Turn], objective_prompt: str = "", placement: Placement = "head") -> str:
        prompt = self.encoder.shield(objective_prompt)
        if placement == "head":
            return self.template.render(self.template.arrange(turns, prompt))
        last = max((index for index, each in enumerate(turns) if each["role"] == "user"), default=None)
        if last is None:
            raise RequestError("The 'tail' placement needs a user message.", "steering.placement")
        extended = turn("user", paragraphs(turns[last]["content"], prompt))
        return self.template.render(self.template.arrange([*turns[:last], extended, *turns[last + 1 :]]))

    def tokenize(self, text: str) -> list[int]:
        require_text(text)
        return self.encoder.encode(text)

    def build(self, turns: list[Turn], objective_prompt: str, placement: Placement) -> Prompt:
        tokens = self.tokenize(self.render(turns, objective_prompt, placement))
        # What the context has in common with one for an empty conversation holds none of the client's text.
        empty = self.tokenize(self.render([turn("user", "")], objective_prompt, placement))
        differences = (index for index, (ours, its) in enumerate(zip(tokens, empty, strict=False)) if ours != its)
        return Prompt(tokens, public=next(differences, min(len(tokens), len(empty))))
