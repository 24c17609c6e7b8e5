"""The HTML file: the page's data, its scripts and Plotly, all inline."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from orch_db.plain import plain
from orchestrator.errors import InputError
from orchestrator.files import replacing

_SCRIPTS = ("dom", "address", "filters", "charts", "bars", "ranking", "tradeoffs", "results", "runs", "main")


def document(data: Mapping[str, Any]) -> str:
    """The page as HTML. Its security policy lets its own two scripts run, and nothing be fetched."""
    from plotly.offline import get_plotlyjs

    # A browser reads CRLF as LF before it hashes a script.
    library = get_plotlyjs().replace("\r\n", "\n")
    script = "\n".join(['(() => {\n"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS), "})();"])
    return Template(_asset("page.html")).substitute(
        hashes=" ".join(map(_allowed, (library, script))),
        style=_asset("page.css"),
        # Without "<", no text can end the element that holds it.
        data=json.dumps(plain(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        library=library,
        script=script,
    )


def check_destination(out: Path) -> None:
    """Refuse, before any work, a place that cannot or should not take a page."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file, such as: --out {out / 'report.html'}")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent}; create it, or give another --out")
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        with out.open("rb") as file:
            start = file.read(15).lower()
        if start not in (b"", b"<!doctype html>"):  # it may be the database, or an export
            raise InputError(f"{out} exists and is not a web page; remove it, or give another --out")


def save(html: str, out: Path) -> int:
    """Replace `out` whole or not at all. Returns its size."""
    try:
        with replacing(out) as draft:
            return draft.write_bytes(html.encode())
    except OSError as error:
        raise InputError(f"cannot write {out} ({error.strerror}); give another --out") from error


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
