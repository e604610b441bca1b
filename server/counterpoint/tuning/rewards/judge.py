"""A chat model as a judge. Small models give nearly every reply the same mark, so it compares two instead."""

import json
import math
import re
from collections.abc import Sequence

from counterpoint.errors import EngineError, quoted
from counterpoint.tuning.chat_models.base import Answer, ChatFields, ChatModel
from counterpoint.tuning.examples import Conversation
from counterpoint.tuning.instructions import comparing, verdict_opening

_LETTERS = ("A", "B")
_BARE_VERDICT = math.log(9)  # the odds that are read into a letter which comes without log-probabilities


class Judge:
    """Scores a reply by the log-odds that it meets the rubric better than the first reply to the same query did."""

    def __init__(self, model: ChatModel, rubric: str) -> None:
        self._model, self._rubric = model, rubric
        self._references: dict[str, str] = {}

    def __call__(self, queries: Sequence[Conversation], replies: Sequence[str]) -> list[float]:
        compared, bodies = [], []
        for index, (query, reply) in enumerate(zip(queries, replies, strict=True)):
            reference = self._references.setdefault(json.dumps(query), reply)
            if reply != reference:  # in both orders, so that a liking for either place cancels
                compared.append(index)
                bodies += [self._body(query, reply, reference), self._body(query, reference, reply)]
        odds = list(map(_log_odds_of_first, self._model.complete(bodies, "Judging")))
        scores = [0.0] * len(replies)
        for index, as_first, as_second in zip(compared, odds[::2], odds[1::2], strict=True):
            scores[index] = (as_first - as_second) / 2
        return scores

    def _body(self, query: Conversation, first: str, second: str) -> ChatFields:
        messages, options = comparing(self._rubric, query, first, second), {"temperature": 0, "top_logprobs": 20}
        if self._model.continues_messages:  # which holds a small model to a letter
            begun = [*messages, {"role": "assistant", "content": verdict_opening(self._rubric)}]
            return {"messages": begun, "continue_final_message": True, "max_tokens": 1, **options}
        asked = {"role": "user", "content": messages[-1]["content"] + " Answer with the letter alone."}
        return {"messages": [asked], "max_tokens": 16, **options}


def _log_odds_of_first(verdict: Answer) -> float:
    top = verdict.first_logprobs or {}
    spellings = [[logprob for token, logprob in top.items() if token.strip() == letter] for letter in _LETTERS]
    named = re.search(r"\b[AB]\b", verdict.text)
    if any(spellings) and (named is None or named.start() == 0):
        first, second = (max(each, default=min(top.values())) for each in spellings)
        return first - second
    if named is None:
        raise EngineError(f"The judge chose neither text A nor B, but said {quoted(verdict.text)}.")
    return _BARE_VERDICT if named[0] == "A" else -_BARE_VERDICT
