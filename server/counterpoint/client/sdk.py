"""OpenAI's SDK, set up to call a server of the user's choice."""

import contextlib
from collections.abc import Iterator

import openai

from counterpoint.errors import EngineError, RequestError, first_line

_TIMEOUT = openai.Timeout(600, connect=10)


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Only these: the SDK would add an organisation and other headers from variables that are meant for OpenAI."""
        return {"Accept": "application/json", "Content-Type": "application/json", **self.auth_headers}


def connect(base_url: str, api_key: str | None, retries: int) -> openai.OpenAI:
    try:
        # Without a key of its own, the SDK would send the one in OPENAI_API_KEY.
        return _Client(base_url=base_url, api_key=api_key or "none", timeout=_TIMEOUT, max_retries=retries)
    except Exception as error:  # the type for a bad URL depends on the SDK's HTTP library
        raise EngineError(f"Cannot use the URL {base_url}: {first_line(error)}") from None


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn the SDK's errors into ours."""
    try:
        yield
    except openai.APIStatusError as error:
        said = error.body.get("message") if isinstance(error.body, dict) else None
        message = " ".join(str(said or error.response.text).split())[:500]
        raise RequestError(f"{url} answered {error.status_code}: {message}") from None
    except openai.APIConnectionError as error:
        cause = first_line(error.__cause__ or error)
        raise EngineError(f"Cannot reach {url} ({cause}). Is the server running?") from None
    except openai.APIError as error:
        raise EngineError(error.message) from None
