"""Whether a request can have the `compiled` rule, and what its one context is prompted with."""

from collections.abc import Collection, Iterable, Mapping

from counterpoint.errors import RequestError
from counterpoint.objectives.files import Objective
from counterpoint.protocol.job import MapFile

_MOST_PROMPTED = 3
_LEAST_OF_THE_LARGEST = 0.5


def joined(expert_prompts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(expert_prompts))


def shared_prompt(shares: Mapping[str, float], objectives: Mapping[str, Objective], floored: Collection[str]) -> str:
    """A small model follows an instruction whatever share it is said to have, so only large shares get theirs.

    They go in the order of their names, so that requests with other weights reuse the prompt's pages.
    """
    largest_first = sorted(shares, key=lambda name: (-shares[name], name))[:_MOST_PROMPTED]
    large = [name for name in largest_first if shares[name] >= _LEAST_OF_THE_LARGEST * max(shares.values())]
    return joined(objectives[name].expert for name in sorted({*large, *floored}))


def not_compiled(name: str, file: MapFile | None, is_inline: bool) -> RequestError:
    command = f"`counterpoint compile {name}` with this server's model, --objectives and --cache-dir"
    if is_inline:
        cause = "comes with the request, so it cannot be compiled. Leave out the rule"
    elif file:
        cause = f"was compiled, but too far from the exact rule. Leave out the rule, or give --queries to {command}"
    else:
        cause = f"is not compiled for this model. Leave out the rule, or run {command}"
    return RequestError(f"The objective '{name}' {cause}.", "steering.rule", "objective_not_compiled")
