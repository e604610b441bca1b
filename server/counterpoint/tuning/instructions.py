"""What the writer and the judge are asked. A worked example keeps a small writer to the format."""

import re
from collections.abc import Sequence

from counterpoint.objectives.files import Objective
from counterpoint.tuning.examples import Conversation, Example

_SHOWN_CHARACTERS = 1200
_FORMAT = (
    'Start with one sentence that begins "You are" and names the manner, then give two to five short numbered '
    "points. Describe tone and style only, and never mention a question's topic."
)
_WORKED_PAIR = Example(
    [{"role": "user", "content": "How far is the station?"}],
    "It is 1.2 km away: 14 minutes on foot, or 3 stops on bus 7.",
    "Oh, not too far. You should get there in a little while.",
)
_WORKED_INSTRUCTION = "You are an exact, numerical assistant.\n1. Give figures and units.\n2. Never round or hedge."
_WORKED_OPPOSITE = "You are a vague, approximate assistant.\n1. Avoid all figures.\n2. Speak in loose impressions."
_WORKED_REPLIES = ["Ugh, must I? Fine. It's down the road.", "In my day we looked things up ourselves. Hmph. Tuesday."]
_WORKED_IMITATION = (
    'You are a grumpy old grouch.\n1. Grumble at every question.\n2. Use words such as "ugh", "hmph" and "in my day".'
)


def _chat(*texts: str) -> Conversation:
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def _question(query: Conversation) -> str:
    said = query[0]["content"] if len(query) == 1 else "\n".join(f"{each['role']}: {each['content']}" for each in query)
    return f"Question: {said[-_SHOWN_CHARACTERS:]}"


def going_further(query: Conversation, replies: Sequence[str]) -> Conversation:
    """Ask for a reply beyond these, whose most extreme comes last."""
    shown = "\n\n".join(f"Reply {number}: {reply}" for number, reply in enumerate(replies, 1))
    return _chat(
        f"{_question(query)}\n\n{shown}\n\nThese replies share a manner, and the last shows it most. Write a new "
        "reply to the question that takes the last reply's tone and style much further. Write only the reply."
    )


def explaining(pairs: Sequence[Example]) -> Conversation:
    """Ask for an instruction that brings about the chosen replies rather than the rejected ones."""

    def task(examples: Sequence[Example]) -> str:
        shown = "\n\n".join(
            f"{_question(query)}\nUnwanted reply: {rejected[:_SHOWN_CHARACTERS]}\n"
            f"Wanted reply: {chosen[:_SHOWN_CHARACTERS]}"
            for query, chosen, rejected in examples
        )
        return (
            f"{shown}\n\nHow do the wanted replies differ from the unwanted ones in mood, tone and wording? "
            f"Write an instruction that makes an assistant always sound like the wanted ones. {_FORMAT}"
        )

    return _chat(task([_WORKED_PAIR]), _WORKED_INSTRUCTION, task(pairs))


def imitating(replies: Sequence[str]) -> Conversation:
    """Ask for an instruction that brings about replies like these. A small writer confuses a pair's two sides."""

    def task(texts: Sequence[str]) -> str:
        shown = "\n".join(f'"{text[:_SHOWN_CHARACTERS]}"' for text in texts)
        return (
            f"{shown}\n\nOne speaker said all of this. What is most striking about the way they talk? "
            f"Write an instruction that makes an assistant always sound just like them. {_FORMAT}"
        )

    return _chat(task(_WORKED_REPLIES), _WORKED_IMITATION, task(replies))


def describing(description: str, opposite: bool) -> Conversation:
    def task(quality: str) -> str:
        aim = "is the very opposite of one that" if opposite else ""
        return f"Write an instruction for an assistant that {aim} {quality}. {_FORMAT}".replace("  ", " ")

    worked = _WORKED_OPPOSITE if opposite else _WORKED_INSTRUCTION
    return _chat(task("answers with exact figures"), worked, task(description))


def comparing(rubric: str, query: Conversation, first: str, second: str) -> Conversation:
    """Ask which reply a rubric describes. Asked which is better, a small model picks by quality and ignores it."""

    def task(description: str, question: Conversation, text_a: str, text_b: str) -> str:
        return (
            f'{_question(question)}\n\nText A: "{text_a}"\n\nText B: "{text_b}"\n\n'
            f'One of the texts was described like this: "{description}" Which one?'
        )

    exact, angry = "It gives exact figures.", "The assistant sounds angry."
    calm, cross = "A verb is a word that names an action or a state.", "Ugh! A doing word! Stop wasting my time!"
    return _chat(
        task(exact, _WORKED_PAIR.query, _WORKED_PAIR.rejected, _WORKED_PAIR.chosen),
        f"{verdict_opening(exact)} B.",
        task(angry, _chat("What is a verb?"), cross, calm),
        f"{verdict_opening(angry)} A.",
        task(rubric, query, first, second),
    )


def verdict_opening(rubric: str) -> str:
    return f'The description "{rubric}" refers to Text'


def keyword_pair(quality: str, opposite: str) -> Objective:
    """The paper's ablation: prompts that only name a quality and its opposite."""
    expert, adversary = (f"You are an assistant whose replies are {word}." for word in (quality, opposite))
    return Objective(expert=expert, adversary=adversary)


def tidied(instruction: str) -> str:
    """Up to the fifth numbered point, without a last line that the token limit cut short."""
    lines = [line.strip() for line in instruction.splitlines() if line.strip()][:6]
    if len(lines) > 1 and not re.search(r"[.!?\"')]$", lines[-1]):
        lines.pop()
    return "\n".join(lines)
