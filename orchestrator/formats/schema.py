"""A JSON form declared once, as a table that both writes a dataclass and reads it back.

Each key of the table has one of these:

    "cell.device"            the value at that path, which is read as its annotation says
    ("cell.device", Name)    the same, read as this type, which adds limits
    function                 it is derived from the whole value, and never read
    (function, type)         it is written by the function, and read by the schema's `complete`
    {...}                    an object with these keys

Where a path passes through None, its key is null. Such a part is read as None if its first field is null.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, TypeVar, get_args

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, create_model

from orch_db.plain import plain

T = TypeVar("T")
Keys = Mapping[str, Any]

MAX_DEPTH = 32
MAX_NAME = 1000  # PostgreSQL limits the size of what it indexes


def _shallow(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Mapping | list):
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, Mapping) else value:
            _shallow(item, depth + 1)
    return value


def _in_utc(moment: datetime, after: int = 1970) -> datetime:
    if not after < moment.year < 9999:
        raise ValueError("the year is out of range")
    return moment.astimezone(UTC)


Id = Annotated[int, Field(ge=1, le=2**30)]  # an empty database takes these ids, and needs room for more
Count = Annotated[int, Field(ge=0, lt=2**31)]
Large = Annotated[int, Field(ge=0, lt=2**63)]
Name = Annotated[str, Field(max_length=MAX_NAME)]
Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]
AnyTime = Annotated[AwareDatetime, AfterValidator(lambda moment: _in_utc(moment, 1))]
Facts = Annotated[dict[str, Any], AfterValidator(_shallow)]


@dataclasses.dataclass(frozen=True)
class Schema(Generic[T]):
    kind: type[T]
    keys: Keys
    # From the checked keys, more values by path. It raises ValueError if the keys do not fit together.
    complete: Callable[[Any], Mapping[str, Any]] = lambda _: {}
    may_lack: Collection[str] = ()  # keys that were added after the form was released

    def write(self, value: T) -> dict[str, Any]:
        return write(self.keys, value)

    def read(self, data: Any) -> T:
        """Read a value from its JSON. Raises ValueError, which is pydantic's if one key is at fault."""
        return self._value(self._model.model_validate(data))

    @property
    def annotation(self) -> Any:
        """The type that reads this form inside another."""
        return Annotated[self._model, AfterValidator(self._value)]

    @functools.cached_property
    def _model(self) -> type[BaseModel]:
        return _model(self.kind, self.keys, self.may_lack)

    def _value(self, checked: BaseModel) -> T:
        found = dict(_paths(self.keys, checked))
        found |= {path: (path, value) for path, value in self.complete(checked).items()}
        value: T = _built(self.kind, "", found)
        return value


def write(keys: Keys, value: Any) -> dict[str, Any]:
    record = {}
    for key, (source, _) in _entries(keys):
        if isinstance(source, Mapping):
            record[key] = write(source, value)
        else:
            record[key] = _as_json(source(value) if callable(source) else _at(source, value))
    return record


def within(field: str, keys: Keys) -> Keys:
    """The same keys, for a value that holds theirs in `field`."""

    def moved(source: Any) -> Any:
        if callable(source):
            return lambda value: source(attrgetter(field)(value))
        return f"{field}.{source}" if isinstance(source, str) else within(field, source)

    return {key: (moved(source), kind) for key, (source, kind) in _entries(keys)}


def limited(kind: type, **types: Any) -> Any:
    """The type that reads a dataclass, with these types for some of its fields."""
    return Schema(kind, {name: (name, types.get(name)) for name in _fields(kind)}).annotation


def utc_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


def _entries(keys: Keys) -> Iterator[tuple[str, tuple[Any, Any]]]:
    return ((key, entry if isinstance(entry, tuple) else (entry, None)) for key, entry in keys.items())


def _at(path: str, value: Any) -> Any:
    for name in path.split("."):
        value = None if value is None else getattr(value, name)
    return value


def _as_json(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        return {name: _as_json(item) for name, item in vars(value).items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return utc_time(value) if isinstance(value, datetime) else plain(value)


@functools.cache
def _fields(kind: type) -> dict[str, tuple[Any, bool]]:
    """Each field's type, and whether it may also be None."""
    found = {}
    for field in dataclasses.fields(kind):
        optional = isinstance(field.type, UnionType) and NoneType in get_args(field.type)
        found[field.name] = (get_args(field.type)[0] if optional else field.type), optional
    return found


def _model(root: type, keys: Keys, may_lack: Collection[str] = ()) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for key, (source, kind) in _entries(keys):
        if isinstance(source, Mapping):
            kind = _model(root, source)
        elif isinstance(source, str):
            own, nullable = root, False
            for name in source.split("."):
                own, optional = _fields(own)[name]
                nullable |= optional
            kind = (kind or own) | None if nullable else kind or own
        if kind:
            fields[key] = (kind, None if key in may_lack else ...)
    return create_model(root.__name__, __config__=ConfigDict(allow_inf_nan=False, defer_build=True), **fields)


def _paths(keys: Keys, checked: BaseModel) -> Iterator[tuple[str, tuple[str, Any]]]:
    """Each path that was read, with its key and its value."""
    for key, (source, _) in _entries(keys):
        if isinstance(source, Mapping):
            yield from _paths(source, getattr(checked, key))
        elif isinstance(source, str):
            yield source, (key, getattr(checked, key))


def _built(kind: type, prefix: str, found: Mapping[str, tuple[str, Any]]) -> Any:
    values = {}
    for name, (own, optional) in _fields(kind).items():
        if (path := prefix + name) in found:
            key, values[name] = found[path]
            if values[name] is None and not optional:
                raise ValueError(f"{key} cannot be null")
        elif optional and found.get(f"{path}.{next(iter(_fields(own)))}", (path, None))[1] is None:
            values[name] = None
        else:
            values[name] = _built(own, f"{path}.", found)
    return kind(**values)
