"""The flags that make a Request, generated from its fields."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import parsing
from orchestrator.request import OPTIONS, duration, milliseconds, number, parse_sweeps, parse_tags, percentage
from orchestrator.text import split_commas

Command = Callable[..., None]
Given = dict[str, Any]  # fields of a Request

_MODELS = typer.Argument(
    metavar="MODEL",
    help="Built-in names, model files, or hf:REPO and the like.",
    autocompletion=parsing.complete_model,
)
Models = Annotated[list[str], _MODELS]
OptionalModels = Annotated[list[str] | None, _MODELS]


def _shapes(texts: list[str]) -> Any:
    from orchestrator.models import parse_shapes

    return parse_shapes(texts)


# For each kind of option: the type that typer reads, and what makes a field of that.
_KINDS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "words": (list[str], split_commas),
    "sizes": (list[str], parsing.batches),
    "counts": (list[str], parsing.counts),
    "shapes": (list[str], _shapes),
    "sweeps": (list[str], parse_sweeps),
    "tags": (list[str], parse_tags),
    "text": (str, str),
    "path": (Path, str),
    "seconds": (float, float),
    "duration": (str, duration),
    "percent": (str, percentage),
    "number": (float, float),
    "numbers": (list[str], lambda texts: tuple(map(number, split_commas(texts) or ("",)))),
    "latency": (str, milliseconds),
    "integer": (int, int),
    "switch": (bool, bool),
}


def with_options(*names: str, **helps: str) -> Callable[[Command], Command]:
    """Give a command flags for these fields, some with its own help. It gets their values as `given`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            typed = {name: values.pop(name) for name in names}
            given = {
                name: _KINDS[OPTIONS[name].kind][1](each) for name, each in typed.items() if each is not None
            }
            # An empty list of devices or batches is their default, and yields to a suite's.
            command(given={k: v for k, v in given.items() if v or k not in ("devices", "batches")}, **values)

        parameters = []
        for own in inspect.signature(command).parameters.values():
            flags = [_flag(name, helps.get(name)) for name in names] if own.name == "given" else [own]
            parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def flag(name: str) -> str:
    return OPTIONS[name].flag


def _flag(name: str, help: str | None) -> inspect.Parameter:
    option, complete = OPTIONS[name], parsing.complete_devices if name == "devices" else None
    about = typer.Option(
        flag(name), metavar=option.metavar, help=help or option.help, autocompletion=complete
    )
    annotation = Annotated[_KINDS[option.kind][0] | None, about]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
