"""What every framework's script gives to `launch`."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Settings = Mapping[str, Any]
Feed = Mapping[str, Any]  # arrays, by the names of the converted graph's inputs


class RefusalError(Exception):
    """A model cannot be converted. The text follows the model's name in a sentence, and names the fix."""


@dataclass(frozen=True)
class Loaded:
    framework: str  # as the output check names it
    export: Callable[[Path], None]
    run: Callable[[Feed], list[Any]]  # the outputs, in the converted graph's order
    warnings: Mapping[str, str] = field(default_factory=dict)  # by code
    default_sizes: Mapping[str, int] = field(default_factory=dict)  # by dimension name
    fingerprint: str = ""  # of a model that is made by code, since no file's hash covers it
    image: Mapping[str, Any] = field(default_factory=dict)  # how to prepare one, in timm's terms
    seeded: bool = False
    quantized: bool = False  # its file computes in 8-bit integers
    format: str | None = None  # of what `save` writes, for its own framework to run on a worker
    save: Callable[[Feed, Path, str], object] = lambda feed, out, precision: None
    # Of a language model: the logits that come after a prompt, and after each new token but the last.
    follow: Callable[[Any, Any], Any] = lambda prompt, new: None


@contextlib.contextmanager
def refusing(problem: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (RefusalError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise RefusalError(f"{problem} ({gist(error)}); {fix}") from error


def damaged(kind: str) -> contextlib.AbstractContextManager[None]:
    return refusing(f"looks like {kind} but is truncated or damaged", "download or save it again")


def gist(error: BaseException) -> str:
    """The start of a framework's error, which may run to pages."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines()
    if lines and lines[0].startswith("Traceback"):  # MXNet's start with the C++ stack
        lines = [lines[-1].removeprefix("MXNetError: ")]
    first = re.sub(r"(MXNetError: )?\[[\d:]+\] \S+:\d+: ", "", lines[0] if lines else "").rstrip(". :")
    text = f"{type(error).__name__}: {first}" if first else type(error).__name__
    return text if len(text) <= 200 else text[:199] + "…"


def unsupported(operators: Iterable[str], converter: str) -> RefusalError:
    names = sorted(set(operators))
    shown = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
    return RefusalError(
        f"uses the operator{'s' * (len(names) > 1)} {shown}, which {converter} does not support; "
        f"save the model without {'them' if len(names) > 1 else 'it'}"
    )


def needs_shapes(problem: str, shapes: Mapping[str, Iterable[object]]) -> RefusalError:
    flags = (
        "--shape " + shlex.quote(f"{name}={'x'.join(map(str, sizes))}") for name, sizes in shapes.items()
    )
    return RefusalError(f"{problem}; add, with a number for each SIZE: {' '.join(flags)}")
