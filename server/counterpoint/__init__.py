"""Counterpoint: chat models steered by each request's own balance of objectives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterpoint.errors import EngineError, RequestError, StartupError
    from counterpoint.llm import LLM
    from counterpoint.protocol.reply import Reply
    from counterpoint.protocol.request import Request

__all__ = ["LLM", "EngineError", "Reply", "Request", "RequestError", "StartupError"]
_MODULES = {"LLM": "llm", "Reply": "protocol.reply", "Request": "protocol.request"}


def __getattr__(name: str) -> Any:
    # Imported on use, because torch takes seconds to load and the CLI and the HTTP process don't need it.
    if name not in __all__:
        raise AttributeError(f"module 'counterpoint' has no attribute '{name}'")
    return getattr(import_module(f"counterpoint.{_MODULES.get(name, 'errors')}"), name)
