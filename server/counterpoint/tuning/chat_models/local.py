"""The chat model that runs in this process."""

import gc
from functools import cached_property
from pathlib import Path

from counterpoint.llm import LLM
from counterpoint.model.adapters import parse_adapters
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.protocol.request import Request
from counterpoint.settings import ModelSettings
from counterpoint.tuning.chat_models.base import Answer, ChatFields, ChatModel, Deliver
from counterpoint.tuning.chat_models.journal import Journal


class LocalModel(ChatModel):
    def __init__(self, settings: ModelSettings, journal: Journal, objectives: Path | None = None) -> None:
        self._settings = settings.model_dump(include=set(ModelSettings.model_fields))
        self._settings["objectives"] = objectives
        self._catalog = Registry(objectives).catalog
        super().__init__(settings.model, model_identity(settings), journal)

    def objective(self, name: str) -> Objective:
        return self._catalog.objective(name)

    def unload(self) -> None:
        vars(self).pop("_llm", None)
        gc.collect()

    @cached_property
    def _llm(self) -> LLM:
        return LLM(**self._settings, allow_inline_objectives=True)

    def _prepare(self) -> LLM:
        return self._llm

    def _run(self, bodies: list[ChatFields], deliver: Deliver) -> None:
        for index, reply in self._llm.as_completed(Request(**body) for body in bodies):
            deliver(index, Answer(reply.text, reply.choices[0].finish_reason != "length", reply.completion_tokens))


def model_identity(settings: ModelSettings) -> object:
    """What decides a local model's answers. Training again into the same folder makes another model."""
    sources = [settings.model, *(each.source for each in parse_adapters(settings.adapter)), settings.chat_template]
    paths = [Path(source) for source in sources if source]
    files = sorted(file for path in paths for file in (path, *path.glob("*")) if file.is_file())
    options = settings.model_dump(include={"model", "adapter", "dtype", "quantize", "chat_template"})
    return [options, [file.stat().st_mtime_ns for file in files]]
