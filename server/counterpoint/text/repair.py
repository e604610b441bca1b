"""Mends the ways in which a checkpoint's tokenizer, template and weights commonly disagree."""

import json
import logging
from dataclasses import replace

from counterpoint.errors import first_line
from counterpoint.protocol.model_info import TokenizerSpec
from counterpoint.text.response_template import response_template
from counterpoint.text.template import ChatTemplate

logger = logging.getLogger(__name__)


def repair(spec: TokenizerSpec) -> TokenizerSpec:
    definition = json.loads(spec.definition)
    # A token that was added to the tokenizer alone has no embedding, so its spelling has to stay text.
    added = [token for token in definition["added_tokens"] if token["id"] < spec.vocab_size]
    if len(added) < len(definition["added_tokens"]):
        spec = replace(spec, definition=json.dumps(definition | {"added_tokens": added}))

    # Fine-tuned models often keep their base model's EOS, while their template ends turns with another token.
    end_of_turn = _end_of_turn(spec, {token["content"]: token["id"] for token in added})
    eos_ids = (each for each in (*spec.eos_ids, end_of_turn) if each is not None and each < spec.vocab_size)
    spec = replace(spec, eos_ids=tuple(dict.fromkeys(eos_ids)))

    if spec.response_template and (problem := response_template_problem(spec)):
        logger.warning("The tokenizer's response template is set aside for its family's: %s", problem)
        return replace(spec, response_template=None)
    return spec


def response_template_problem(spec: TokenizerSpec) -> str | None:
    try:
        template = response_template(spec.response_template)
        dialogue = ChatTemplate(spec.chat_template, spec.special_tokens).up_to_an_answer("Some words.")
        reply = template.reply_in(dialogue)
    except (ValueError, TypeError) as error:
        return first_line(error)
    if reply == dialogue:
        return "its start anchor is not in what the chat template writes."
    return None if template.streams_the_answer(reply, "Some") else "it does not stream an answer as 'content'."


def _end_of_turn(spec: TokenizerSpec, added: dict[str, int]) -> int | None:
    """The first token that follows a reply and cannot be a part of one."""
    template = ChatTemplate(spec.chat_template, spec.special_tokens)
    ending, within_a_reply = template.end_of_turn().lstrip(), template.end_of_thought()
    while marker := max(filter(ending.startswith, added), key=len, default=None):
        if marker not in within_a_reply:
            return added[marker]
        ending = ending.removeprefix(marker).lstrip()
    return None
