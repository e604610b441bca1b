"""One run of `counterpoint craft`: from its settings to an objective file and a report."""

import json
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from counterpoint.errors import InputError
from counterpoint.llm import model_to_compile_on
from counterpoint.objectives import store
from counterpoint.objectives.files import Objective
from counterpoint.tuning.chat_models.endpoint import hosted_model
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.chat_models.local import LocalModel
from counterpoint.tuning.craft.crafter import Crafter, Outcome, split_queries
from counterpoint.tuning.craft.report import write_report
from counterpoint.tuning.examples import GENERAL_QUERIES, Example, distinct_queries, read_examples
from counterpoint.tuning.rewards.judge import Judge
from counterpoint.tuning.rewards.loading import PRESETS, load_reward
from counterpoint.tuning.rewards.surface import Resemblance
from counterpoint.tuning.settings import CraftSettings


class CraftRun:
    def __init__(self, name: str, settings: CraftSettings) -> None:
        self.name, self.settings = name, settings
        self.reward = settings.reward or (None if settings.pairs or settings.describe else PRESETS.get(name))
        if not (self.reward or settings.pairs or settings.describe):
            raise InputError("Say what to craft from: --reward, --pairs or --describe.")
        store.path_for(settings.objectives, name, settings.force)  # raises now, rather than after all the work
        source = settings.pairs or settings.queries or GENERAL_QUERIES
        self.examples = read_examples(source, settings.column, settings.ranking)

        folder = settings.work_dir or Path(f"{name}.craft")
        self.report_path, journal = folder / "report.html", Journal.in_folder(folder)
        self.model = LocalModel(settings, journal, guard="off")  # a candidate is judged on its own replies
        self.writer = hosted_model("writer", settings, journal) or self.model
        self.judge = hosted_model("judge", settings, journal) or self.writer

    def craft(self) -> Outcome:
        outcome = self._craft_from_pairs() if self.settings.pairs else self._craft_from_queries()
        write_report(self.report_path, self.name, outcome, self._provenance(outcome))
        return outcome

    def save(self, outcome: Outcome, pair: Objective) -> Path:
        description = self.settings.description or self.settings.describe or ""
        objective = Objective(**dict(pair) | {"description": description, "provenance": self._provenance(outcome)})
        return store.save(self.settings.objectives, self.name, objective, self.settings.force)

    def compile(self) -> float:
        """Fit the saved objective, and return its fidelity."""
        self.model.unload()
        return model_to_compile_on(self.settings).compile(self.name)

    def _craft_from_queries(self) -> Outcome:
        settings, described = self.settings, self.settings.describe
        split = split_queries(distinct_queries(self.examples), settings, 0 if described else settings.pool_queries)
        reward = (
            load_reward(self.reward, self.judge) if self.reward else Judge(self.judge, f"The assistant {described}.")
        )
        crafter = Crafter(settings, self.model, self.writer, reward)
        return crafter.from_description(split, described) if described else crafter.from_reward(split)

    def _craft_from_pairs(self) -> Outcome:
        pairs = [each for each in self.examples if each.chosen and each.rejected and each.chosen != each.rejected]
        if not pairs:
            raise InputError(f"{self.settings.pairs} holds no pairs of 'chosen' and 'rejected' replies.")
        split = split_queries(distinct_queries(pairs), self.settings, self.settings.pool_queries)
        held_out = set(map(json.dumps, split.selection + split.test))
        pairs = [pair for pair in pairs if json.dumps(pair.query) not in held_out]
        resemblance = Resemblance(pairs)

        def clarity(pair: Example) -> float:
            chosen, rejected = resemblance((), [pair.chosen, pair.rejected])
            return (chosen - rejected) * min(len(pair.chosen), len(pair.rejected), 200)

        reward = load_reward(self.reward, self.judge) if self.reward else resemblance
        crafter = Crafter(self.settings, self.model, self.writer, reward)
        return crafter.from_pairs(split, sorted(pairs, key=clarity, reverse=True))

    def _provenance(self, outcome: Outcome) -> dict[str, str]:
        settings, winner = self.settings, outcome.winner
        default_reward = "resemblance to the chosen replies" if settings.pairs else f"judged by {self.judge.name}"
        sizes: dict[str, Any] = settings.model_dump(include={"pool_size", "examples", "rounds", "reply_tokens", "seed"})
        facts = {
            "made_by": f"counterpoint {version('counterpoint')} craft, {datetime.now(UTC):%Y-%m-%d}",
            "model": settings.model,
            "writer": self.writer.name,
            "reward": self.reward or default_reward,
            "described_as": settings.describe,
            "data": Path(settings.pairs or settings.queries or "built-in queries").name,
            "settings": ", ".join(f"{name} {value}" for name, value in sizes.items()),
            "selection_gain": winner
            and f"{winner.gain}, best of {len(outcome.candidates)} on {len(outcome.split.selection)} queries",
            "test_gain": outcome.tests
            and f"{outcome.tests['crafted'].gain} on {len(outcome.split.test)} other queries",
        }
        return {name: str(fact) for name, fact in facts.items() if fact}
