"""Bars and sparklines for the terminal, in Unicode block characters."""

import math
from collections.abc import Sequence

_EIGHTHS = " ▏▎▍▌▋▊▉"
_LEVELS = "▁▂▃▄▅▆▇█"
_LEAST_SPAN = 0.2  # of the largest value


def bar(value: float, largest: float, width: int) -> str:
    """A bar from zero, padded to `width` cells, which `largest` fills. Any value above zero shows."""
    if not (value > 0 and 0 < largest < math.inf and width > 0):
        return " " * width
    full, part = divmod(max(1, round(8 * width * min(value / largest, 1))), 8)
    return ("█" * full + _EIGHTHS[part].strip()).ljust(width)


def sparkline(values: Sequence[float | None]) -> str:
    """One cell for each value, and a space for one that is missing or not finite.

    The full height stands for at least a fifth of the largest value, so that noise does not look like change.
    """
    known = [value if value is not None and math.isfinite(value) else None for value in values]
    scale = max((abs(value) for value in known if value is not None), default=0) or 1
    shares = [None if value is None else value / scale for value in known]
    low = min((share for share in shares if share is not None), default=0)
    high = max((share for share in shares if share is not None), default=0)
    span = max(high - low, _LEAST_SPAN)
    return "".join(" " if share is None else _LEVELS[round(7 * (share - low) / span)] for share in shares)
