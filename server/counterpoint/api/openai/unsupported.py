"""Fields that this server does not have. Most are harmless to ignore; these are the ones that are not."""

import difflib
from typing import Any

from counterpoint.errors import RequestError, quoted
from counterpoint.protocol.request import Steering

# Each would change the answer, unless it has the value given here, or an empty one.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(["audio", "function_call", "functions", "moderation", "web_search_options", "suffix", "echo"]),
    **dict.fromkeys(["background", "context_management", "conversation", "previous_response_id", "prompt"]),
    **dict.fromkeys(["messages", "tools", "response_format", "max_completion_tokens", "max_output_tokens", "logprobs"]),
    "best_of": 1,
    "modalities": ["text"],
    "reasoning_effort": "none",
    "verbosity": "medium",
    # Other servers' extensions.
    **dict.fromkeys(["guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"]),
    **dict.fromkeys(["grammar", "json_schema", "regex", "allowed_token_ids", "bad_words", "stop_token_ids"]),
    **dict.fromkeys(["min_tokens", "use_beam_search", "mirostat", "negative_prompt", "prompt_logprobs", "n_predict"]),
    **dict.fromkeys(["chat_template", "chat_template_kwargs", "continue_final_message", "include_stop_str_in_output"]),
    **dict.fromkeys(["documents", "max_new_tokens", "truncate_prompt_tokens"]),
    **dict.fromkeys(["guidance_scale", "length_penalty", "repeat_penalty", "typical_p"], 1),
}
_ON_BY_DEFAULT = ("add_generation_prompt", "skip_special_tokens")


def check_unknown_field(name: str, value: Any) -> None:
    if value is None:
        return
    if hint := _steering_hint(name, value):
        raise RequestError(f"{quoted(name)} would not steer the reply: {hint}.", name[:64])
    asks = bool(value) or name == "web_search_options"
    if (name in _NEUTRAL and asks and value != _NEUTRAL[name]) or (name in _ON_BY_DEFAULT and not value):
        raise RequestError(
            f"'{name}' is not supported here, and would change the answer.", name, "unsupported_parameter"
        )


def _steering_hint(name: str, value: Any) -> str | None:
    if (
        isinstance(value, dict)
        and name != "metadata"
        and any(key in value for key in ("preference", "preferences", "steering"))
    ):
        return "put what it holds at the top level of the body (extra_body is an argument of the Python SDK only)"
    if name in Steering.model_fields:
        return "put it inside 'steering'"
    if name == "weights":
        return "the field is called 'preference'"
    close = difflib.get_close_matches(name[:64].lower(), ("preference", "steering"), n=1, cutoff=0.8)
    return f"the field is called '{close[0]}'" if close else None
