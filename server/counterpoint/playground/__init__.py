"""The playground: one page with its style and scripts inside, so that `/` is the only path that needs no key."""

import base64
import hashlib
from pathlib import Path
from typing import NamedTuple

import jinja2

from counterpoint.protocol.request import Steering

_FOLDER = Path(__file__).parent
# They share one scope, and each uses only those before it.
_SCRIPTS = ("dom", "server", "balance", "snippets", "tokens", "reply", "views", "editor", "main")


class Page(NamedTuple):
    html: str
    headers: dict[str, str]


def build_page(defaults: Steering) -> Page:
    script = '"use strict";\n' + "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    style = _read("style.css")
    html = jinja2.Template(_read("index.html")).render(script=script, style=style, defaults=defaults)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Page(html, {"content-security-policy": policy, "cache-control": "no-cache"})


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
