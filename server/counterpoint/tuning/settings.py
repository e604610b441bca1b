"""The settings of `craft` and `evaluate`. They need nothing of the tuning extra, so that --help always works."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from counterpoint.settings import ModelSettings, Names, Switch, split_commas


class TuningSettings(ModelSettings):
    column: str | None = Field(None, description="The column that holds the queries.")
    judge_url: str | None = Field(
        None, description="An OpenAI-compatible base URL.  [default: the writer judges, or else the model]"
    )
    judge_model: str | None = Field(None, description="The model's name there.")
    judge_key: str | None = Field(None, repr=False, description="Its API key.")
    reply_tokens: int = Field(128, ge=1, description="The most tokens in a reply.")
    seed: int = Field(0, ge=0, lt=2**31, description="Of the choice of queries and all sampling.")


class CraftSettings(TuningSettings):
    reward: str | None = Field(
        None,
        description="A built-in objective's name, classifier:MODEL, zero-shot:STATEMENT, judge:RUBRIC or "
        "python:FILE.py:FUNCTION.",
    )
    queries: str | None = Field(None, description="A file or hub data set of queries.  [default: a few general ones]")
    pairs: str | None = Field(None, description="A file or hub data set of chosen and rejected replies.")
    describe: str | None = Field(None, max_length=1000, description='Such as "speaks like a ship\'s captain".')
    ranking: Literal["better", "safer"] = Field("better", description="Which judgement orders SafeRLHF's pairs.")
    objectives: Path = Field(Path("objectives"), description="The folder to write NAME.yaml in.")
    description: str | None = Field(None, max_length=1000, description="What the objective's file says of it.")
    force: bool = Field(False, description="Replace the file if it exists.")
    compile: bool = Field(False, description="Also fit it for the 'compiled' rule.")
    work_dir: Path | None = Field(
        None, description="For the report, and answers to resume from.  [default: NAME.craft]"
    )
    writer_url: str | None = Field(
        None, description="An OpenAI-compatible base URL.  [default: the local model writes]"
    )
    writer_model: str | None = Field(None, description="The model's name there.")
    writer_key: str | None = Field(None, repr=False, description="Its API key.")
    pool_queries: int = Field(16, ge=1, description="Queries that get a pool of replies.")
    pool_size: int = Field(4, ge=2, multiple_of=2, description="Replies in a pool: the paper's m.")
    rounds: int = Field(3, ge=0, description="The most rounds of pushing a pool's replies apart.")
    examples: int = Field(2, ge=1, description="Pairs of replies that the writer is shown: the paper's k.")
    candidates: int = Field(6, ge=1, description="Prompt pairs to write and try.")
    held_out: int = Field(24, ge=8, description="Queries that choose among the candidates.")
    test: int = Field(64, ge=0, description="Further queries that measure the chosen one, if there are enough.")
    keywords: Names = Field([], description="A quality and its opposite, to test the paper's keyword-only prompts too.")

    @model_validator(mode="after")
    def _check_combinations(self) -> "CraftSettings":
        if self.pairs and (self.describe or self.queries):
            raise ValueError("--pairs brings its own queries, and goes with neither --describe nor --queries")
        if len(self.keywords) not in (0, 2):
            raise ValueError("--keywords takes a quality and its opposite, such as cheerful,gloomy")
        return self


class EvaluateSettings(TuningSettings):
    url: str | None = Field(None, description="A running server to ask.  [default: load --model in this process]")
    api_key: str | None = Field(None, repr=False, description="Its API key.")
    objectives: Path | None = Field(None, description="A folder of NAME.yaml files that add to the built-in ones.")
    queries: list[str] = Field(
        [], description="A file or hub data set. Repeat it to draw evenly from several.  [default: a few general ones]"
    )
    count: int = Field(64, ge=2, description="Queries at each point.")
    reward: list[str] = Field([], description="OBJECTIVE=REWARD, as in craft.  [default: a built-in objective's own]")
    methods: Names = Field(
        ["system", "mca", "anchored"],
        description="What to compare with plain decoding: system, ensemble, keyword, mca, anchored, "
        "ensemble-tail, mca-tail, anchored-tail, or all; and compiled. anchored@4 sets a strength.",
    )
    guard: Switch = Field("on", description="The refusal guard. Turn it off for the paper's helpful-harmless front.")
    keywords: list[str] = Field([], description="OBJECTIVE=QUALITY,OPPOSITE, for the keyword method.")
    steps: int = Field(5, ge=2, le=21, description="Weights from 0 to 1, both included.")
    shares: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(split_commas)] = Field(
        [], description="In place of --steps: the second objective's shares between the two ends, such as 0.3,0.6."
    )
    alpha: float = Field(0.1, ge=0.01, le=1, description="The plausible set's threshold, and the baselines' min_p.")
    reference: list[float] = Field(
        [], description="The hypervolume's reference point: repeat it for each objective.  [default: below all points]"
    )
    no_loss: bool = Field(False, description="Leave out the plain model's loss, which costs a pass over every reply.")
    work_dir: Path | None = Field(
        None, description="For the results, and answers to resume from.  [default: OBJECTIVES.evaluation]"
    )
