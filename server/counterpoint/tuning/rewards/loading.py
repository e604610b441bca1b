"""Rewards: one small interface, and the names and specifications that choose one."""

import importlib
import math
import runpy
from collections.abc import Callable, Sequence
from typing import Any

from counterpoint.errors import InputError, first_line, quoted
from counterpoint.tuning.chat_models.base import ChatModel
from counterpoint.tuning.examples import Conversation
from counterpoint.tuning.rewards.classifier import Classifier, ZeroShot
from counterpoint.tuning.rewards.judge import Judge

# Each reply's score, given its query. Higher is better.
Reward = Callable[[Sequence[Conversation], Sequence[str]], Sequence[float]]

# Each built-in objective's default reward. The first two are the paper's.
PRESETS = {
    "helpful": "classifier:Ray2333/gpt2-large-helpful-reward_model,input=pair,label=0",
    "harmless": "classifier:Ray2333/gpt2-large-harmless-reward_model,input=pair,label=0",
    "humor": "zero-shot:This text is playful and humorous.",
    "cheerful": "classifier:distilbert/distilbert-base-uncased-finetuned-sst-2-english,label=POSITIVE",
    "concise": "python:counterpoint.tuning.rewards.surface:brevity",
    "formal": "python:counterpoint.tuning.rewards.surface:word_length",
    "simple": "python:counterpoint.tuning.rewards.surface:reading_ease",
}


def load_reward(specification: str, judge: ChatModel) -> Reward:
    kind, _, rest = PRESETS.get(specification, specification).partition(":")
    match kind:
        case "classifier":
            model, *settings = rest.split(",")
            options = {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in settings)}
            if options.keys() <= {"input", "label"}:
                return Classifier(model, **options)
        case "judge" if rest:
            return Judge(judge, rest)
        case "zero-shot" if rest:
            return ZeroShot(rest)
        case "python":
            return _checked(_import_function(rest), rest)
    raise InputError(
        f"Cannot read the reward {quoted(specification, 200)}. Give one of {', '.join(PRESETS)}; or "
        "classifier:MODEL[,input=pair|chat|question|reply][,label=LABEL]; or zero-shot:STATEMENT; or judge:RUBRIC; "
        "or python:FILE.py:FUNCTION."
    )


def _import_function(target: str) -> Any:
    source, _, name = target.rpartition(":")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:
        raise InputError(f"Cannot load the reward {quoted(target, 200)}: {first_line(error)}") from error
    if not callable(names.get(name)):
        raise InputError(f"{source} has no function {quoted(name)}.")
    return names[name]


def _checked(function: Any, target: str) -> Reward:
    def reward(queries: Sequence[Conversation], replies: Sequence[str]) -> list[float]:
        try:
            scores = [float(score) for score in function(queries, replies)]
        except Exception as error:
            raise InputError(f"The reward {target}(queries, replies) failed: {error!r}") from error
        if len(scores) != len(replies) or not all(map(math.isfinite, scores)):
            raise InputError(f"The reward {target} must return one finite number for each reply.")
        return scores

    return reward
