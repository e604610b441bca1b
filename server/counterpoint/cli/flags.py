"""Flags and COUNTERPOINT_* variables, made from a settings class."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel, ValidationError

from counterpoint.errors import EngineError, InputError, RequestError, StartupError

Settings = TypeVar("Settings", bound=BaseModel)
Command = TypeVar("Command", bound=Callable[..., Any])

_METAVARS = {"int": "N", "float": "NUMBER", "Path": "PATH"}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def flags_of(kind: type[BaseModel]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name, field in reversed(kind.model_fields.items()):
            annotation: Any = field.annotation
            options: dict[str, Any] = {"envvar": f"COUNTERPOINT_{name.upper()}", "help": field.description}
            if annotation is bool:
                options["is_flag"] = True
            elif get_origin(annotation) is Literal:
                options["type"] = click.Choice(get_args(annotation))
            elif get_origin(annotation) is list:
                options["multiple"] = True
            else:
                options["metavar"] = _METAVARS.get((get_args(annotation) or [annotation])[0].__name__, "TEXT")
            if field.default:
                shown = ",".join(field.default) if isinstance(field.default, list) else field.default
                options["help"] += f"  [default: {shown}]"
            command = click.option(flag_of(name), **options)(command)
        return command

    return decorate


def settings_from(kind: type[Settings], flags: dict[str, Any]) -> Settings:
    try:
        return kind(**{name: flags[name] for name in kind.model_fields if flags[name] not in (None, ())})
    except ValidationError as error:
        finding = RequestError.from_validation(error)
        name, _, cause = str(finding).partition(": ")
        raise click.ClickException(f"{flag_of(name)}: {cause}" if name in kind.model_fields else str(finding)) from None


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise click.ClickException(str(RequestError.from_validation(error))) from None
    except (StartupError, RequestError, EngineError, InputError) as error:
        raise click.ClickException(printable(str(error))) from None


@contextlib.contextmanager
def tuning_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error.name} is missing: in a clone, run pip install '.[tuning]'") from None


def printable(text: str) -> str:
    """Keep a model's, a server's or a file's text from driving the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
