"""Column types that give back the same values on SQLite and PostgreSQL."""

import math
import struct
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from orch_db.plain import plain


class Utc(sa.TypeDecorator[datetime]):
    """An aware time, stored in UTC."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Text(sa.TypeDecorator[str]):
    """Any text. What a database refuses (NUL, the undecodable bytes of a file name) is stored escaped."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        try:
            raw = value.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raw = value.encode(errors="backslashreplace")
        return raw.decode(errors="backslashreplace").replace("\0", "\\x00")


class Real(sa.TypeDecorator[float]):
    """A double. NaN and infinity are stored as NULL."""

    impl = sa.Double
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: sa.Dialect) -> float | None:
        return float(value) if value is not None and math.isfinite(value) else None


class Doubles(sa.TypeDecorator[tuple[float, ...]]):
    """A series of times, bit for bit, as little-endian doubles."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: tuple[float, ...] | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else struct.pack(f"<{len(value)}d", *value)

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> tuple[float, ...] | None:
        return None if value is None else struct.unpack(f"<{len(value) // 8}d", value)


class Json(sa.TypeDecorator[Any]):
    """Strict JSON."""

    impl = sa.JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return plain(value)
