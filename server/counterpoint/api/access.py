"""Who may call what."""

import hashlib
import hmac
from typing import NamedTuple

from starlette.datastructures import Headers

from counterpoint.api.errors import ApiError
from counterpoint.settings import ServerSettings

PUBLIC_PATHS = frozenset({"/", "/health", "/ready", "/metrics"})
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


class Caller(NamedTuple):
    tenant: str  # whose cached text it may reuse, and whose share of requests it takes: each key is a tenant
    is_admin: bool


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._digests = [_digest(key.encode()) for key in settings.api_key]
        self._admin = _digest(settings.admin_key.encode()) if settings.admin_key else ""

    def identify(self, headers: Headers) -> Caller:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = _digest(key.strip().encode("latin-1") if scheme.lower() == "bearer" else b"")
        *matches, is_admin = [hmac.compare_digest(offered, known) for known in (*self._digests, self._admin)]
        if any(matches) or is_admin:
            return Caller(offered, is_admin)
        if self._digests:
            raise ApiError(401, "Missing or wrong API key. Send it as 'Authorization: Bearer KEY'.", "invalid_api_key")
        if not self._may_browse(headers):
            raise ApiError(
                403, "Pages from this origin may not call the server: see --cors-origin.", "origin_not_allowed"
            )
        return Caller("", False)

    def _may_browse(self, headers: Headers) -> bool:
        """With no key to stop it, any site that the user visits could post to a server on their machine."""
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is None or {origin, "*"} & set(self._settings.cors_origin):
            return True
        is_local = host in _LOOPBACK_NAMES or host.rpartition(":")[0] in _LOOPBACK_NAMES  # not a rebound DNS name
        return origin.partition("://")[2] == host and (is_local or self._settings.no_auth)
