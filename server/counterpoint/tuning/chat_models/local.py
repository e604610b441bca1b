"""The chat model that runs in this process."""

import gc
from functools import cached_property
from pathlib import Path

from counterpoint.llm import LLM
from counterpoint.model.adapters import parse_adapters
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.protocol.request import Request
from counterpoint.settings import ModelSettings, Switch
from counterpoint.tuning.chat_models.base import Answer, ChatFields, ChatModel, Deliver
from counterpoint.tuning.chat_models.journal import Journal


class LocalModel(ChatModel):
    def __init__(
        self, settings: ModelSettings, journal: Journal, objectives: Path | None = None, guard: Switch = "on"
    ) -> None:
        self._settings = settings.model_dump(include=set(ModelSettings.model_fields))
        self._settings |= {"objectives": objectives, "guard": guard}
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

    def _steering_identity(self) -> object:
        return [super()._steering_identity(), self._settings["guard"]]

    def _call(self, body: ChatFields) -> object:
        """An answer under `compiled` also depends on the maps, which are fitted here if need be."""
        if body.get("steering", {}).get("rule") != "compiled":
            return super()._call(body)
        for name in body["preference"]:
            self._llm.compile(name)
        files = [self._llm.frontend.map_of(self.objective(name)) for name in body["preference"]]
        return [super()._call(body), [each and each.checksum for each in files]]

    def _prepare(self) -> LLM:
        return self._llm

    def _run(self, bodies: list[ChatFields], deliver: Deliver) -> None:
        for index, reply in self._llm.as_completed(Request(**body) for body in bodies):
            choice = reply.choices[0]
            top = {each.text: each.logprob for token in choice.tokens[:1] for each in token.top}
            ended = choice.finish_reason != "length"
            deliver(index, Answer(choice.text, ended, reply.completion_tokens, reply.guarded, top or None))


def model_identity(settings: ModelSettings) -> object:
    """What decides a local model's answers. Training again into the same folder makes another model."""
    sources = [settings.model, *(each.source for each in parse_adapters(settings.adapter)), settings.chat_template]
    paths = [Path(source) for source in sources if source]
    files = sorted(file for path in paths for file in (path, *path.glob("*")) if file.is_file())
    options = settings.model_dump(include={"model", "adapter", "dtype", "quantize", "chat_template"})
    options |= settings.model_dump(include={"revision", "response_template"}, exclude_none=True)
    return [options, [file.stat().st_mtime_ns for file in files]]
