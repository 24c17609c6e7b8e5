"""From the words of a command line to values."""

import contextlib
from collections.abc import Sequence

from orchestrator.errors import InputError, OrchError


def words(values: Sequence[str] | None) -> tuple[str, ...]:
    """`--flag a,b --flag c` is a, b, c."""
    return tuple(word.strip() for value in values or () for word in value.split(",") if word.strip())


def batches(values: Sequence[str] | None) -> tuple[int, ...]:
    if bad := [word for word in words(values) if not (word.isdecimal() and len(word) < 10)]:
        raise InputError(f'--batch "{bad[0]}" is not a batch size; write it as in --batch 1,8,16')
    return tuple(int(word) for word in words(values))


def complete_model(incomplete: str) -> list[str]:
    from orchestrator.models.catalog import BUILT_INS

    return [name for name in BUILT_INS if name.startswith(incomplete)]


def complete_devices(incomplete: str) -> list[str]:
    from orchestrator.fleet import config

    names = ["local", "all"]
    with contextlib.suppress(OrchError):
        names += config.load(None).devices
    done, comma, last = incomplete.rpartition(",")
    return [done + comma + name for name in dict.fromkeys(names) if name.startswith(last)]
