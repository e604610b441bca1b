"""One run of `counterpoint evaluate`: from its settings to generations, a summary and a report."""

import json
import random
from collections.abc import Collection, Sequence
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch

from counterpoint.client.remote_server import RemoteServer
from counterpoint.errors import InputError, quoted
from counterpoint.system.resources import available_cores
from counterpoint.tuning.chat_models.base import SAME_SAMPLING, Answer, ChatModel
from counterpoint.tuning.chat_models.endpoint import Endpoint, hosted_model
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.chat_models.local import LocalModel
from counterpoint.tuning.evaluation.methods import Methods, points_of
from counterpoint.tuning.evaluation.plots import plots_of
from counterpoint.tuning.evaluation.results import Results
from counterpoint.tuning.evaluation.side_effects import RELEVANCE_MODEL, plain_losses, repetition
from counterpoint.tuning.evaluation.summary import Json, summarise
from counterpoint.tuning.examples import GENERAL_QUERIES, Conversation, distinct_queries, read_examples
from counterpoint.tuning.html_report import as_svg, write_page
from counterpoint.tuning.rewards.classifier import Classifier
from counterpoint.tuning.rewards.loading import PRESETS, load_reward
from counterpoint.tuning.settings import EvaluateSettings

_PARALLEL_REQUESTS = 64


class Evaluation:
    """Whatever can be wrong with the settings shows here, before anything is generated."""

    def __init__(self, names: Sequence[str], settings: EvaluateSettings) -> None:
        if not 1 <= len(set(names)) == len(names) <= 3:
            raise InputError("Name one, two or three different objectives.")
        if len(settings.reference) not in (0, len(names)):
            raise InputError(f"--reference needs one number for each objective: give it {len(names)} times.")
        if settings.shares and (len(names) != 2 or "steps" in settings.model_fields_set):
            raise InputError("--shares needs two objectives, and does not go with --steps.")
        if settings.url and settings.objectives:
            raise InputError("--objectives does not go with --url: the server's own objectives are used.")
        if settings.url and "guard" in settings.model_fields_set:
            raise InputError("--guard does not go with --url: it is the server's to set.")
        self.names, self.settings = list(names), settings
        self.points = points_of(settings.methods, len(names), settings.steps, settings.shares)
        if len(self.points) == 1:
            raise InputError("--methods: name at least one to compare with plain decoding.")
        self.queries = _draw_queries(settings)
        self.folder = settings.work_dir or Path(f"{'-'.join(names)}.evaluation")
        self.journal = Journal.in_folder(self.folder)
        self.model = self._connect()
        self.objectives = {name: self.model.objective(name) for name in names}
        methods = Methods(self.objectives, _assignments("--keywords", settings.keywords, names), settings.alpha)
        sampling = SAME_SAMPLING | {"max_tokens": settings.reply_tokens}
        # One query's points run side by side, so that they share its contexts' pages.
        self.bodies = [
            methods.body(point, query) | sampling | {"seed": settings.seed + index}
            for index, query in enumerate(self.queries)
            for point in self.points
        ]

        given = _assignments("--reward", settings.reward, names)
        if unscored := [name for name in names if name not in given and name not in PRESETS]:
            example = f'--reward "{unscored[0]}=zero-shot:This text is ..."'
            raise InputError(f"'{unscored[0]}' has no reward of its own: add one, such as {example}.")
        self.reward_names = {name: given.get(name) or PRESETS[name] for name in names}
        torch.set_num_threads(settings.threads or available_cores())
        judge = hosted_model("judge", settings, self.journal) or self.model
        self.rewards = [load_reward(each, judge) for each in self.reward_names.values()]
        self.relevance = Classifier(RELEVANCE_MODEL, "question")

    def _connect(self) -> ChatModel:
        if not self.settings.url:
            return LocalModel(self.settings, self.journal, self.settings.objectives, self.settings.guard)
        server, key = RemoteServer(self.settings.url, self.settings.api_key), self.settings.api_key
        if server.steers_by_default():
            raise InputError(f"{server.url} steers every request, so it has no plain baseline to compare with.")
        return Endpoint(f"{server.url}/v1", server.model_name(), key, self.journal, _PARALLEL_REQUESTS)

    def run(self) -> Json:
        results = self._score(self.model.complete(self.bodies, "Generating"))
        summary = {"setup": self._setup(), **summarise(results, self.settings.reference)}
        plots = plots_of(results)
        with (self.folder / "generations.jsonl").open("w") as file:
            file.writelines(json.dumps(each) + "\n" for each in results.generations())
        (self.folder / "summary.json").write_text(json.dumps(summary, indent=2))
        for name, figure in plots.items():
            (self.folder / f"{name}.svg").write_bytes(as_svg(figure))
        write_page(self.folder / "report.html", "evaluation_report.html", results=results, plots=plots, **summary)
        return summary

    def _score(self, answers: list[Answer]) -> Results:
        def by_point(values: Sequence[float]) -> np.ndarray:
            return np.reshape(values, (len(self.queries), len(self.points))).T

        queries, replies = [query for query in self.queries for _ in self.points], [each.text for each in answers]
        self.model.unload()
        rewards = np.stack([by_point(reward(queries, replies)) for reward in self.rewards], axis=-1)
        self.model.unload()  # again, if it was the judge
        side_effects = {"relevance": self.relevance(queries, replies)}
        # A server's model may be far too large for this machine, so it is loaded only when named.
        if not self.settings.no_loss and (not self.settings.url or "model" in self.settings.model_fields_set):
            side_effects["loss"] = plain_losses(self.settings, self.journal, queries, replies)
        side_effects["repetition"] = list(map(repetition, replies))
        side_effects["tokens"] = [each.tokens for each in answers]
        side_effects["ended"] = [each.ended for each in answers]
        side_effects["guarded"] = [each.guarded for each in answers]
        rows = [replies[row :: len(self.points)] for row in range(len(self.points))]
        measured = {name: by_point(values) for name, values in side_effects.items()}
        return Results(self.names, self.points, self.queries, rows, rewards, measured)

    def _setup(self) -> Json:
        settings = self.settings
        return {
            "version": version("counterpoint"),
            "model": self.model.name,
            "adapters": settings.adapter,
            "sources": [Path(each).name for each in settings.queries],
            "queries": len(self.queries),
            **settings.model_dump(include={"alpha", "reply_tokens", "seed"}),
            "objectives": {
                name: {"expert": each.expert, "adversary": each.adversary, "reward": self.reward_names[name]}
                for name, each in self.objectives.items()
            },
        }


def _draw_queries(settings: EvaluateSettings) -> list[Conversation]:
    """The sources take turns. A larger --count keeps the queries of a smaller one, so a run can be extended."""
    sources = [read_examples(source, settings.column) for source in settings.queries or [GENERAL_QUERIES]]
    for examples in sources:
        random.Random(settings.seed).shuffle(examples)
    queries = distinct_queries([each for turn in zip_longest(*sources) for each in turn if each])
    if len(queries) < (settings.count if "count" in settings.model_fields_set else 2):
        raise InputError(f"There are only {len(queries)} distinct queries, and --count asks for {settings.count}.")
    return queries[: settings.count]


def _assignments(flag: str, texts: Sequence[str], names: Collection[str]) -> dict[str, str]:
    pairs = {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}
    for name, value in pairs.items():
        if name not in names or not value:
            raise InputError(f"{flag}: cannot read {quoted(name)}. Begin with one of {', '.join(names)}, then '='.")
    return pairs
