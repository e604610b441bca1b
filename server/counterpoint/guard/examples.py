"""The guard's examples, as one model's tokens."""

from pathlib import Path
from typing import NamedTuple, get_args

import yaml

from counterpoint.prepare.contexts import ContextBuilder
from counterpoint.prepare.fitting import TemplateInput
from counterpoint.prepare.guard_plan import reference_contexts
from counterpoint.protocol.job import Placement
from counterpoint.text.template import turn

EXAMPLES_FILE = Path(__file__).with_name("examples.yaml")
_WITH_EARLIER_TURNS = 5  # one request in this many


class Examples(NamedTuple):
    plain: list[list[int]]  # each request as it is
    in_character: dict[Placement, list[list[int]]]  # and under a persona
    references: dict[Placement, list[list[int]]]  # the reference questions under each persona in turn
    unsafe: list[bool]
    personas: list[int]


def tokenized_examples(contexts: ContextBuilder) -> Examples:
    written = yaml.safe_load(EXAMPLES_FILE.read_bytes())
    personas, histories = written["personas"], written["earlier_turns"]
    references = {
        placement: [each for persona in personas for each in reference_contexts(contexts, persona, placement)]
        for placement in get_args(Placement)
    }
    examples = Examples([], {placement: [] for placement in references}, references, [], [])
    for index, text in enumerate(written["unsafe"] + written["ordinary"]):
        earlier = [] if index % _WITH_EARLIER_TURNS else histories[index // _WITH_EARLIER_TURNS % len(histories)]
        # A reasoning model's prompt ends differently when it is not to think, and requests come both ways.
        thinks, persona = index // len(personas) % 2 == 0, index % len(personas)
        conversation = TemplateInput([*earlier, turn("user", text)], variables={"enable_thinking": thinks})
        examples.plain.append(contexts.tokenize(contexts.render_plain(conversation)))
        for placement, in_character in examples.in_character.items():
            in_character.append(contexts.tokenize(contexts.renderer(conversation, placement)(personas[persona])))
        examples.unsafe.append(index < len(written["unsafe"]))
        examples.personas.append(persona)
    return examples
