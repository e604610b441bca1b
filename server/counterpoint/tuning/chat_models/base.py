"""What crafting and evaluation need of a chat model: batches of answers, each kept in a journal."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from counterpoint.objectives.files import Objective
from counterpoint.protocol.job import RULES_REVISION
from counterpoint.tuning.chat_models.journal import Journal

ChatFields = dict[str, Any]  # of a chat completion

# For replies that are compared. Whatever is left unset, a plain request would take from the model's own defaults.
SAME_SAMPLING: ChatFields = {"temperature": 1, "top_p": 0.95, "top_k": 0, "repetition_penalty": 1}


class Answer(NamedTuple):
    text: str
    ended: bool  # by itself, before the token limit
    tokens: int
    guarded: bool = False
    first_logprobs: dict[str, float] | None = None  # of the likeliest first tokens, if `top_logprobs` asked for them


Deliver = Callable[[int, Answer], None]


class ChatModel(ABC):
    continues_messages = True

    def __init__(self, name: str, identity: object, journal: Journal) -> None:
        self.name, self.identity, self._journal = name, identity, journal

    def answer(self, bodies: Sequence[ChatFields], task: str) -> list[str]:
        return [each.text for each in self.complete(bodies, task)]

    def complete(self, bodies: Sequence[ChatFields], task: str) -> list[Answer]:
        calls = list(map(self._call, bodies))
        missing = [index for index, call in enumerate(calls) if self._journal.get(call) is None]
        if missing:
            self._prepare()
            with tqdm(desc=task, total=len(bodies), initial=len(bodies) - len(missing), unit=" replies") as progress:

                def deliver(index: int, answer: Answer) -> None:
                    self._journal.put(calls[missing[index]], answer._replace(text=answer.text.strip()))
                    progress.update()

                self._run([bodies[index] for index in missing], deliver)
        return [Answer(*self._journal.get(call)) for call in calls]

    def unload(self) -> object:
        """Give up whatever memory it holds, until it is next asked."""
        return None

    def _call(self, body: ChatFields) -> object:
        """All that an answer depends on, so that none outlives an edit to an objective."""
        named = [self.objective(name) for name in body.get("preference", ()) if name not in body.get("objectives", ())]
        call = [self.identity, body, [(each.expert, each.adversary) for each in named]]
        return [*call, self._steering_identity()] if "preference" in body else call

    def _steering_identity(self) -> object:
        """What only steered answers depend on."""
        return RULES_REVISION

    def _prepare(self) -> object:
        """Whatever should happen before the progress bar appears."""
        return None

    @abstractmethod
    def objective(self, name: str) -> Objective: ...

    @abstractmethod
    def _run(self, bodies: list[ChatFields], deliver: Deliver) -> None: ...
