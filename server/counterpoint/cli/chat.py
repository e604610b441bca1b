"""counterpoint chat"""

import contextlib
import re
import sys
from typing import TYPE_CHECKING

import click

from counterpoint.cli.flags import one_line_errors, printable
from counterpoint.errors import EngineError, RequestError
from counterpoint.objectives.preference import parse_weights, shares_of
from counterpoint.settings import DEFAULT_PORT

if TYPE_CHECKING:
    from counterpoint.client.remote_server import RemoteServer

_HELP = """\
/weights helpful=0.7,humor=0.3   steer the replies that follow
/plain                           stop steering
/objectives                      list what can be weighed
/retry                           answer the last message again
/clear                           forget the conversation
/quit                            leave (Ctrl-C only cuts a reply short)"""


class TerminalChat:
    def __init__(self, server: "RemoteServer", system: str | None, max_tokens: int | None) -> None:
        self.server, self.max_tokens = server, max_tokens
        self.model = server.model_name()
        self.opening = [{"role": "system", "content": system}] if system else []
        self.history: list[dict[str, str]] = []
        self.preference: dict[str, float] | None = None

    @property
    def prompt(self) -> str:
        shares = " ".join(f"{name} {share:.0%}" for name, share in (self.preference or {}).items())
        return f"[{shares or 'plain'}] > "

    def weigh(self, text: str) -> None:
        self.preference = shares_of(parse_weights(text), self.server.objectives(), ())

    def handle(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        if command == "/weights":
            self.weigh(argument)
        elif command == "/plain":
            self.preference = None
        elif command == "/objectives":
            click.echo(printable("\n".join(f"{name:<12} {about}" for name, about in self.server.objectives().items())))
        elif command == "/retry" and self.history:
            self.answer(self.history[:-1])
        elif command == "/clear":
            self.history = []
        elif re.fullmatch(r"/\w*", command):
            click.echo(_HELP)
        elif line:
            self.answer([*self.history, {"role": "user", "content": line}])

    def answer(self, messages: list[dict[str, str]]) -> None:
        fields = {"preference": self.preference, "max_tokens": self.max_tokens}
        text, has_thought = "", False
        with contextlib.suppress(KeyboardInterrupt):
            for thought, piece, guarded in self.server.stream_chat(self.model, self.opening + messages, **fields):
                if guarded:
                    click.secho("(Weights set aside: the plain model declines this.)", dim=True)
                gap = "\n\n" if has_thought and piece and not text else ""
                dimmed = click.style(printable(thought), dim=True) if thought else ""
                click.echo(dimmed + gap + printable(piece), nl=False)
                text, has_thought = text + piece, has_thought or bool(thought)
        click.echo("\n")
        self.history = [*messages, {"role": "assistant", "content": text}]


@click.command()
@click.option("--url", default=f"http://127.0.0.1:{DEFAULT_PORT}", envvar="COUNTERPOINT_URL", show_default=True)
@click.option("--api-key", envvar="COUNTERPOINT_API_KEY", help="The server's key, if it has one.")
@click.option("--weights", help="The weights to start with, such as helpful=0.7,humor=0.3.")
@click.option("--system", help="A system message.")
@click.option("--max-tokens", type=click.IntRange(1), help="The most tokens in a reply.")
def chat(url: str, api_key: str | None, weights: str | None, system: str | None, max_tokens: int | None) -> None:
    """Chat with a running server, changing the weights as you go."""
    from counterpoint.client.remote_server import RemoteServer

    if sys.stdin.isatty():
        import readline  # noqa: F401 - gives input() editing and history

    with one_line_errors():
        terminal = TerminalChat(RemoteServer(url, api_key), system, max_tokens)
        if weights:
            terminal.weigh(weights)
    click.echo(f"Chatting with {printable(terminal.model)}.\n{_HELP}\n")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while (line := input(terminal.prompt).strip()) not in ("/quit", "/exit"):
            try:
                terminal.handle(line)
            except (RequestError, EngineError) as error:
                click.echo(f"Error: {printable(str(error))}", err=True)
