"""What the fleet commands share: consent to a host's key, and showing logs."""

import collections
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import parsing
from orchestrator.cli.output import note
from orchestrator.cli.streams import end_with_the_reader
from orchestrator.errors import NoAnswerError, OrchError
from orchestrator.text import split_commas, visible

if TYPE_CHECKING:
    from orchestrator.fleet.hub.files import MemberStatus
    from orchestrator.fleet.roster import Member


AcceptHostKey = Annotated[bool, typer.Option("--accept-host-key", help="Trust a host that is not yet known.")]
Lines = Annotated[int, typer.Option("--lines", "-n", metavar="N", min=0, help="How many lines from the end.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")]
Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME",
        help="Devices or workers. [default: all]",
        autocompletion=parsing.complete_devices,
    ),
]
Host = Annotated[str | None, typer.Option("--ssh", metavar="USER@HOST", help="Only those on this host.")]
Card = Annotated[str | None, typer.Option("--gpu", metavar="INDEX", help="Only the one on this card.")]


def consent(accept: bool) -> Callable[[str, str], bool] | None:
    """A callback that decides whether to trust an unknown host.

    With no flag and no terminal there is nobody to ask, so it is None and the host is refused.
    """
    turn = threading.Lock()

    def ask(host: str, fingerprint: str) -> bool:
        with turn:
            if accept:
                note(f"trusting {host}, whose key is {fingerprint}")
            return accept or typer.confirm(
                f"{host} is not known. Its key is {fingerprint}. Trust it?", err=True
            )

    return ask if accept or sys.stdin.isatty() else None


def print_logs(paths: Sequence[Path], lines: int, follow: bool) -> None:
    end_with_the_reader()
    read = dict.fromkeys(paths, 0)
    while True:
        for path in (path for path in paths if path.exists()):
            with path.open("rb") as file:
                first = read[path] == 0
                file.seek(read[path] if read[path] <= path.stat().st_size else 0)
                for line in collections.deque(file, lines if first else None):
                    print(visible(line.decode(errors="replace").rstrip()), flush=True)
                read[path] = file.tell()
        if not follow:
            return
        time.sleep(0.5)


def choose(
    config: Path | None, names: Sequence[str] | None, host: str | None, gpu: str | None
) -> tuple[Path, list["Member"]]:
    from orchestrator.fleet import admin
    from orchestrator.fleet import config as fleet_config

    file = fleet_config.locate(config)
    return file, admin.choose(file, split_commas(names), host, gpu)


def print_states(states: Sequence["MemberStatus"]) -> None:
    for each in (each for each in states if each.state != "down"):
        print(f"{each.name}: {each.state}")
    raise_last(
        [NoAnswerError(f"{each.name} is down: {each.error}") for each in states if each.state == "down"]
    )


def raise_last(errors: Sequence[OrchError]) -> None:
    for error in errors[:-1]:
        note(f"error: {error}")
    if errors:
        raise errors[-1]
