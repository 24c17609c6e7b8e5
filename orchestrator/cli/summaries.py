"""Files that a command writes beside its output."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import output
from orchestrator.errors import InputError
from orchestrator.history import refs

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator.values import RunWarning


def present(
    summary: Callable[[], "RenderableType"],
    record: object,
    warnings: Iterable["RunWarning"],
    markdown: Path | None,
) -> None:
    """Print a result's `record` as JSON, or with none its summary. `markdown` gets the summary either way."""
    from orchestrator.report.export import summary as as_text

    try:
        output.warn(warnings)
        output.show(summary()) if record is None else output.print_json(record)
    finally:  # whatever has become of the output's pipe
        if markdown:
            write(markdown, as_text.markdown(summary(), warnings))


def check_markdown(path: Path | None) -> None:
    """Refuse what looks like one of the command's subjects, as in `--markdown a.json b.json`."""
    if path and (refs.kind_of(str(path)) or path.suffix.lower() not in ("", ".md", ".markdown", ".txt")):
        raise InputError(
            f"{path} is no name for a summary; give the file to write, as in --markdown summary.md"
        )
    check_destinations([path], [])


def check_destinations(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    from orchestrator.files import spare_database

    taken = {_expanded(name).resolve() for name in inputs if name}
    for path in map(_expanded, filter(None, outputs)):
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice, and would be overwritten; write to another file")
        spare_database(path)
        taken.add(path.resolve())


def write(path: Path, content: str) -> None:
    path = _expanded(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}); name another file") from error


def _expanded(path: Path | str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises on an unknown user
