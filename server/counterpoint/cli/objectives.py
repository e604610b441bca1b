"""counterpoint objectives"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from counterpoint.cli.flags import one_line_errors, printable
from counterpoint.errors import RequestError
from counterpoint.objectives import store
from counterpoint.objectives.files import Objective, read_objective
from counterpoint.objectives.registry import Registry
from counterpoint.objectives.yaml_entries import ObjectiveFileError
from counterpoint.settings import DEFAULT_MODEL, ModelSettings

if TYPE_CHECKING:
    from counterpoint.client.remote_server import RemoteServer
    from counterpoint.protocol.job import Placement

folder_option = click.option(
    "--objectives", "folder", type=Path, envvar="COUNTERPOINT_OBJECTIVES", help="A folder of objective files."
)


class InFolder:
    """A folder, with the methods that `RemoteServer` has for a server's objectives."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def objectives(self) -> dict[str, str]:
        return {name: each.description for name, each in self._registry().catalog.objectives.items()}

    def objective(self, name: str) -> Objective:
        return self._registry().catalog.objective(name)

    def add(self, name: str, objective: Objective, force: bool) -> None:
        if self.folder is None:
            raise RequestError("Say where it goes: --objectives FOLDER, or --url of a running server.")
        store.save(self.folder, name, objective, force)

    def remove(self, name: str) -> None:
        self._registry().remove(name)

    def _registry(self) -> Registry:
        registry = Registry(self.folder, strict=False)
        for problem in registry.problems:
            click.echo(printable(f"Skipped {problem}"), err=True)
        return registry


Place: TypeAlias = "InFolder | RemoteServer"


def in_a_place(command: Callable[..., None]) -> Callable[..., None]:
    @folder_option
    @click.option("--url", help="A running server, instead of a folder.")
    @click.option("--admin-key", envvar=["COUNTERPOINT_ADMIN_KEY", "COUNTERPOINT_API_KEY"], help="The server's key.")
    @wraps(command)
    def run(folder: Path | None, url: str | None, admin_key: str | None, **arguments: Any) -> None:
        with one_line_errors():
            if url:
                from counterpoint.client.remote_server import RemoteServer  # the SDK is slow to import

                command(RemoteServer(url, admin_key), **arguments)
            else:
                command(InFolder(folder), **arguments)

    return run


@click.group()
def objectives() -> None:
    """List, inspect and change objectives, in a folder or on a running server."""


@objectives.command("list")
@in_a_place
def list_(place: Place) -> None:
    """Name each objective."""
    for name, description in place.objectives().items():
        click.echo(printable(f"{name:<12} {' '.join(description.split())}"))


@objectives.command()
@in_a_place
@click.argument("name")
@click.option(
    "--contexts", "message", metavar="MESSAGE", help="Print the contexts for this message, as the model gets them."
)
@click.option("--placement", type=click.Choice(["head", "tail"]), default="head", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, envvar="COUNTERPOINT_MODEL", help="Whose template to use.")
@click.option("--chat-template", type=Path, envvar="COUNTERPOINT_CHAT_TEMPLATE", help="A Jinja file to use instead.")
def show(place: Place, name: str, message: str | None, placement: "Placement", **model: Any) -> None:
    """Print an objective's prompts."""
    objective = place.objective(name)
    texts = {"expert": objective.expert, "adversary": objective.adversary}
    if message is not None:
        from counterpoint.model.checkpoint import Checkpoint
        from counterpoint.prepare.contexts import ContextBuilder
        from counterpoint.protocol.request import Request

        builder = ContextBuilder(Checkpoint(ModelSettings(**model)).tokenizer_spec())
        source = builder.source_of(Request(messages=[{"role": "user", "content": message}]), [])
        render = builder.renderer(source, placement)
        contexts = {side: builder.tokenize(render(prompt)) for side, prompt in texts.items()}
        decode = builder.vocabulary.tokenizer.decode
        texts = {f"{side}, {len(ids)} tokens": decode(ids, skip_special_tokens=False) for side, ids in contexts.items()}
    for title, text in ({"description": objective.description} | texts | objective.provenance).items():
        click.echo(printable(f"--- {title}\n{text}"))


@objectives.command()
@in_a_place
@click.argument("name")
@click.option("--expert", help="The prompt that asks for the quality.")
@click.option("--adversary", help="The prompt that asks for its opposite.")
@click.option("--description")
@click.option("--file", type=Path, help="An objective file to take these from.")
@click.option("--force", is_flag=True, help="Replace an objective of the same name.")
def add(place: Place, name: str, file: Path | None, force: bool, **given: str | None) -> None:
    """Add an objective."""
    fields = read_objective(file).model_dump() if file else {}
    place.add(name, Objective(**fields | {key: text for key, text in given.items() if text is not None}), force)
    click.echo(f"Added '{name}'.")


@objectives.command()
@in_a_place
@click.argument("name")
def remove(place: Place, name: str) -> None:
    """Remove an objective's file."""
    place.remove(name)
    click.echo(f"Removed '{name}'.")


@objectives.command()
@folder_option
@click.argument("paths", nargs=-1, type=Path)
def check(folder: Path | None, paths: tuple[Path, ...]) -> None:
    """Check objective files or folders, and name every problem."""
    if not paths and not folder:
        raise click.UsageError("Name a file or a folder.")
    with one_line_errors():
        for path in [*paths, *filter(None, [folder])]:
            click.echo(f"{path}: {_count_checked(path)} objective(s), no problems")


def _count_checked(path: Path) -> int:
    if not path.is_dir():
        read_objective(path)
        return 1
    registry = Registry(path, strict=False)
    if registry.problems:
        raise ObjectiveFileError("\n".join(registry.problems))
    return len(registry.own)
