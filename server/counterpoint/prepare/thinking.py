"""Whether a reply may begin with a thought, and how to keep it from doing so."""

import re
from typing import Any

from counterpoint.errors import RequestError
from counterpoint.protocol.request import Request
from counterpoint.text.families import ThoughtFamily


def template_variables(request: Request, chat_template: str, can_think: bool) -> dict[str, Any]:
    """The request's own, and its `reasoning_effort` in the forms that templates read."""
    effort = request.reasoning_effort
    if effort is None:
        return request.chat_template_kwargs
    if effort != "none" and not (can_think or "reasoning_effort" in chat_template):
        message = "'reasoning_effort' is not supported here: this model does not think before it answers."
        raise RequestError(message, "reasoning_effort", "unsupported_parameter")
    is_a_level = effort != "none" or re.search("['\"]none['\"]", chat_template)  # a template may refuse any other
    level = {"reasoning_effort": effort} if is_a_level else {}
    return {"enable_thinking": effort != "none", **level} | request.chat_template_kwargs


def reply_so_far(family: ThoughtFamily | None, prompt: str, prefill: str) -> str:
    """The prefilled text, or else what the template has written of a thought."""
    if prefill.strip() or family is None:
        return prefill
    if prompt.rstrip().endswith(family.opening):
        return family.opening + "\n"
    return family.opening + family.closing if prompt.rstrip().endswith(family.closing) else ""


def rest_of_an_empty_thought(family: ThoughtFamily | None, so_far: str) -> str:
    """Nothing, if the reply is past its thought."""
    if family is None or family.closing in so_far or answer_in(family, so_far):
        return ""
    return ("" if so_far.strip() else family.opening) + "\n" + family.ending


def answer_in(family: ThoughtFamily | None, so_far: str) -> str:
    """The part of a reply that comes after its thought."""
    if family and so_far.lstrip().startswith(family.opening):
        so_far = so_far.partition(family.closing)[2].removeprefix(family.after_closing)
    return so_far.lstrip()
