"""What comes out of the engine."""

import marshal
from collections.abc import Iterable
from typing import Literal, NamedTuple

FinishReason = Literal["stop", "length", "tool_calls"]


class Token(NamedTuple):
    id: int
    spelling: bytes
    logprob: float  # under the steered distribution, before temperature and truncation
    packed_top: bytes = b""
    trace: dict[str, float] | None = None

    @property
    def text(self) -> str:
        return self.spelling.decode(errors="backslashreplace")

    @property
    def top(self) -> tuple["Token", ...]:
        """The likeliest tokens at this position."""
        return tuple(Token(*fields) for fields in marshal.loads(self.packed_top)) if self.packed_top else ()


def pack_top(entries: Iterable[tuple[int, bytes, float]]) -> bytes:
    """As objects they would take several times the memory of the reply that shows them."""
    return marshal.dumps(tuple(entries), 2)  # later versions write equal values in several ways


class Call(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON, unless the reply was cut short

    def function(self) -> dict[str, str]:
        return {"name": self.name, "arguments": self.arguments}


class CallPiece(NamedTuple):
    """More of a call's arguments. Its first piece has the id and the name."""

    place: int  # among the reply's calls
    arguments: str
    id: str = ""
    name: str = ""


class Admission(NamedTuple):
    """How a job left the queue."""

    time: float  # by time.monotonic
    cached_tokens: int  # of the conversation, which none of the contexts had to compute


class Delta(NamedTuple):
    """One step of one choice. It stands for one sampled token, whose text may still be held back."""

    job_id: str
    choice: int
    text: str = ""
    tokens: tuple[Token, ...] = ()
    finish_reason: FinishReason | None = None
    token_id: int = -1
    guarded: bool = False
    calls: tuple[CallPiece, ...] = ()
    reasoning: str = ""
    thinking: bool = False  # the token belongs to the thought
    admission: Admission | None = None  # with a job's first delta only


class Failure(NamedTuple):
    """Ends all of a job's choices."""

    job_id: str
    message: str
    cause: Literal["request", "step", "outage"] = "step"  # after an outage, trying again can succeed


Event = Delta | Failure


class Progress(NamedTuple):
    """One more of a compile plan's samples has ended."""

    job_id: str
    fidelity: float | None = None  # after the last
