"""From the words of a command line to values."""

import contextlib
from collections.abc import Sequence

from orchestrator.errors import InputError, OrchError
from orchestrator.history.batches import PERCENTILES
from orchestrator.text import split_commas


def batches(values: Sequence[str] | None) -> tuple[int, ...]:
    if bad := [word for word in split_commas(values) if not (word.isdecimal() and len(word) < 10)]:
        raise InputError(f'--batch "{bad[0]}" is not a batch size; write it as in --batch 1,8,16')
    return tuple(int(word) for word in split_commas(values))


def counts(values: Sequence[str]) -> tuple[int | str, ...]:
    """Whole numbers. Any other word is kept, for the request's check to refuse."""
    return tuple(int(word) if word.isdecimal() and len(word) < 10 else word for word in split_commas(values))


def complete_model(incomplete: str) -> list[str]:
    from orchestrator.models.specs import BUILT_INS

    return [name for name in BUILT_INS if name.startswith(incomplete)]


def complete_devices(incomplete: str) -> list[str]:
    from orchestrator.fleet import config

    names = ["local", "all"]
    with contextlib.suppress(OrchError):
        names += config.load(None).devices
    done, comma, last = incomplete.rpartition(",")
    return [done + comma + name for name in dict.fromkeys(names) if name.startswith(last)]


def percentile(text: str) -> int:
    word = text.strip().lower()
    for number, name in PERCENTILES.items():
        if word in (name, str(number), f"p{number}", f"{number}%"):
            return number
    raise InputError(f'no --percentile "{text}" is stored; use one of {", ".join(map(str, PERCENTILES))}')
