"""Dates as people type them."""

import re
from datetime import UTC, date, datetime, time, timedelta

from orchestrator.errors import InputError

When = str | datetime | date

_UNITS = {
    "seconds": "s|secs?|seconds?",
    "minutes": "m|mins?|minutes?",
    "hours": "h|hrs?|hours?",
    "days": "d|days?",
    "weeks": "w|weeks?",
}
_DAYS_BACK = {"today": 0, "yesterday": 1}


def moment(when: When, *, end: bool = False, now: datetime | None = None) -> datetime:
    """`when` in UTC. Without a zone it is local time. A whole day gives its start, or with `end` its end."""
    try:
        value = _parse(when.strip(), now or datetime.now(UTC)) if isinstance(when, str) else when
        if not isinstance(value, datetime):
            value = datetime.combine(value + timedelta(days=end), time())
        return value.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f'cannot read "{when}" as a date; write 2026-03-01, "2026-03-01 14:30", 7d, 12h or yesterday'
        ) from None


def _parse(text: str, now: datetime) -> datetime | date:
    word = text.lower()
    if word == "now":
        return now
    if word in _DAYS_BACK:
        return now.astimezone().date() - timedelta(days=_DAYS_BACK[word])
    for unit, spellings in _UNITS.items():
        if ago := re.fullmatch(rf"(\d+(?:\.\d+)?) ?(?:{spellings})(?: ago)?", word):
            return now - timedelta(**{unit: float(ago[1])})
    if day := re.fullmatch(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)|(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
        return date(*(int(part) for part in day.groups() if part))
    return datetime.fromisoformat(text.upper())
