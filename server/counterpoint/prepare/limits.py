"""What one request may take of the context, the KV cache and the server's memory."""

from collections.abc import Sequence

from counterpoint.errors import RequestError
from counterpoint.protocol.job import Prompt
from counterpoint.protocol.model_info import ModelInfo
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.protocol.request import Request

MAX_TOP_LOGPROBS = 1_000_000  # in one reply: choices times tokens times top_logprobs


def too_long(context_length: int, reason: str) -> RequestError:
    # LiteLLM recognises the error by its first words.
    message = f"This model's maximum context length is {context_length} tokens, but {reason}."
    return RequestError(message, "messages", "context_length_exceeded")


def room_to_generate(prompts: Sequence[Prompt], choices: int, page_count: int, shares_pages: bool = True) -> int:
    """How many tokens each choice can generate if the request has the whole cache to itself."""
    shared = {page_hash for prompt in prompts for page_hash in prompt.page_hashes} if shares_pages else set()
    own_pages = (page_count - len(shared)) // (choices * len(prompts))
    own_len = max(len(each.token_ids) - (PAGE_SIZE * len(each.page_hashes) if shares_pages else 0) for each in prompts)
    return own_pages * PAGE_SIZE - own_len


def token_limit(request: Request, prompts: Sequence[Prompt], plain_len: int, info: ModelInfo, ceiling: int) -> int:
    """The request's own limit or, if it has none, what fits. Raises if that is less than it asks for."""
    longest = max(len(prompt.token_ids) for prompt in prompts)
    wanted = min(request.max_tokens or 1, ceiling)

    in_context = info.context_length - longest
    if in_context < wanted:
        beside = f", the longest objective prompt {longest - plain_len}" if longest > plain_len else ""
        raise too_long(info.context_length, f"the messages take {plain_len}{beside} and the reply {wanted}")

    in_cache = room_to_generate(prompts, request.n, info.page_count, info.shares_pages)
    if in_cache < wanted:
        raise RequestError(
            f"This request can never fit the server's KV cache: its {len(prompts) * request.n} contexts of up to "
            f"{longest} tokens leave room for a reply of {max(in_cache, 0)}. Shorten the messages or the reply, "
            "lower n, weigh fewer objectives, or use the 'tail' placement.",
            "messages",
            "context_length_exceeded",
        )

    in_memory = MAX_TOP_LOGPROBS // (request.n * request.top_logprobs) if request.top_logprobs else ceiling
    if in_memory < wanted:
        raise RequestError(
            f"n = {request.n} times {wanted} tokens times {request.top_logprobs} top logprobs is above the limit of "
            f"{MAX_TOP_LOGPROBS:,}. Lower one of them.",
            "top_logprobs",
        )
    return wanted if request.max_tokens else min(in_context, in_cache, in_memory, ceiling)
