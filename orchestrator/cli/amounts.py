"""Thresholds, latencies and percentiles as people type them."""

import re

from orchestrator.errors import InputError
from orchestrator.history.batches import PERCENTILES

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_MILLISECONDS = {"": 1.0, "ms": 1.0, "s": 1000.0, "us": 0.001, "\u00b5s": 0.001, "\u03bcs": 0.001}


def threshold(text: str) -> float:
    """`5%` and `5` are 0.05. A bare number below 1 could be meant either way."""
    found = re.fullmatch(rf"\+?{_NUMBER} ?(%?)", text.strip())
    if not found:
        raise InputError(f'cannot read --threshold "{text}"; write a percentage, such as 5%')
    value = float(found[1])
    if 0 < value < 1 and not found[2]:
        raise InputError(f'--threshold "{text}" could mean {value * 100:g}% or {value:g}%; write it with a %')
    return value / 100


def milliseconds(text: str) -> float:
    found = re.fullmatch(rf"{_NUMBER} ?({'|'.join(_MILLISECONDS)})", text.strip().lower())
    if not found or not float(found[1]):
        raise InputError(f'cannot read --max-latency "{text}"; write a time above zero, such as 10ms or 0.5s')
    return float(found[1]) * _MILLISECONDS[found[2]]


def percentile(text: str) -> int:
    word = text.strip().lower()
    for number, name in PERCENTILES.items():
        if word in (name, str(number), f"p{number}", f"{number}%"):
            return number
    raise InputError(f'no --percentile "{text}" is stored; use one of {", ".join(map(str, PERCENTILES))}')
