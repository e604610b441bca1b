"""What goes into the engine."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from counterpoint.protocol.syntax import CallSyntax, ReplySyntax

MAX_CONTEXTS = 128  # of one request: its contexts times n

Placement = Literal["head", "tail"]
Rule = Literal["mca", "anchored", "ensemble", "compiled"]
RULES_WITH_STRENGTH = ("anchored", "compiled")
DEFAULT_STRENGTH, DEFAULT_ALPHA = 3.0, 0.1
LEAST_FIDELITY = 0.2  # much of any contrast is noise that adds up to no quality, and that no map foretells
RULES_REVISION = 4  # goes up when a formula changes, so that stored answers are not taken for new ones


class Prompt(NamedTuple):
    token_ids: list[int]
    public_len: int = 0  # leading tokens that hold no client text, whose pages every client may share
    page_hashes: tuple[bytes, ...] = ()  # the engine works out any that are missing


class MapFile(NamedTuple):
    """A compiled objective."""

    path: Path
    checksum: str
    fidelity: float


def is_faithful(fidelity: float) -> bool:
    """Whether a map may serve."""
    return fidelity >= LEAST_FIDELITY


@dataclass(frozen=True)
class Contrast:
    """Which contexts are weighed against which. A plain request is an ensemble of one, with alpha 0."""

    names: tuple[str, ...] = ()
    weights: tuple[float, ...] = (1.0,)
    experts: tuple[int, ...] = (0,)  # indexes into the job's prompts
    adversaries: tuple[int, ...] = ()
    rule: Rule = "ensemble"
    strength: float = 0.0
    alpha: float = 0.0
    trace: bool = False
    topic: tuple[int, ...] = ()  # tokens that begin the question's words
    maps: tuple[MapFile, ...] = ()  # under `compiled`, in place of adversaries; there is then one expert for all


@dataclass(frozen=True)
class SamplingParams:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] = field(default_factory=dict)
    top_logprobs: int = 0
    seed: int | None = None


STEERED_SAMPLING = SamplingParams(temperature=1.0, top_p=0.95)


class GuardPlan(NamedTuple):
    """The plain jobs that may stand between a steered job and its client."""

    references: "list[Job]"  # give its contexts' baseline; none if they can't be screened, and so need the check
    placement: Placement  # of the objective prompts
    check: "Job"  # gives the hidden state that the probe reads
    trials: "list[Job]"  # write the openings in which a refusal is looked for
    refusal: "Job"  # takes the steered job's place, with such an opening


@dataclass(frozen=True)
class Job:
    """A request, checked and tokenized."""

    id: str
    prompts: list[Prompt]  # one per distinct context
    conversation: list[int]  # as a plain request would send it: what usage counts and repetition sees
    max_tokens: int
    contrast: Contrast = Contrast()
    sampling: SamplingParams = SamplingParams()
    n: int = 1
    stops: tuple[str, ...] = ()
    ignore_eos: bool = False
    drop_first_space: bool = False
    grammar: str | None = None  # of the answer
    answer_so_far: str = ""  # the prefilled part of the answer, which the grammar has to begin with
    syntax: ReplySyntax | None = None  # if the reply can hold more than its answer
    unsteered: "Job | None" = None  # draws a steered reply's thought and calls, from the last of the prompts
    tenant: str = ""  # pages that hold client text are shared only within a tenant
    guard: GuardPlan | None = None
    opening: tuple[int, ...] = ()  # tokens that the reply has to begin with, if the guard has set the balance aside

    @property
    def calls(self) -> CallSyntax | None:
        return self.syntax.calls if self.syntax else None

    @property
    def allows_no_prose(self) -> bool:
        """Whether the answer has a schema, or a call is forced."""
        return self.grammar is not None or bool(self.calls and self.calls.opening)


class CompilePlan(NamedTuple):
    """Has the engine fit an objective's map to some replies."""

    id: str
    path: Path  # for the map
    samples: list[Job]  # each with an expert, an adversary and a companion context
    samples_at_once: int


def request_id_of(job_id: str) -> str:
    """Jobs that work for a request or a plan have its id, a slash and a name. Those for none have an empty one."""
    return job_id.partition("/")[0]
