"""A suite: the models and flags of `orch submit`, in a TOML file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from orchestrator import models, tomlfile
from orchestrator.engine import plan
from orchestrator.errors import InputError
from orchestrator.request import (
    OPTIONS,
    ModelEntry,
    Request,
    duration,
    milliseconds,
    number,
    parse_sweeps,
    parse_tags,
    percentage,
)
from orchestrator.tomlfile import Table


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _words(value: Any) -> list[Any]:
    """A list, or `"a,b"` as on the command line."""
    words: list[Any] = []
    for item in _listed(value):
        words += filter(None, map(str.strip, item.split(","))) if isinstance(item, str) else [item]
    if not words:
        raise ValueError("this is empty; list something, or drop the key")
    return words


def _sizes(value: Any) -> list[Any]:
    return [int(word) if isinstance(word, str) and word.isdecimal() else word for word in _words(value)]


def _pairs(value: Any, prefix: str = "") -> Iterator[str]:
    """A table, or texts, as KEY=VALUE. TOML reads the key `input.1` as a table in a table."""
    if not isinstance(value, dict):
        if not all(isinstance(item, str) for item in _listed(value)):
            raise ValueError('should be a table, such as { name = "value" }')
        yield from _listed(value)
        return
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _pairs(item, f"{prefix}{key}.")
        elif isinstance(item, str | list) or type(item) is int:
            yield f"{prefix}{key}={item}"
        else:  # 1.10 would become 1.1
            raise ValueError(f'put the value of "{prefix}{key}" in quotes')


def _parsed_by(parse: Any) -> BeforeValidator:
    def parsed(value: Any) -> Any:
        try:
            return parse(list(_pairs(value)))
        except InputError as error:
            raise ValueError(str(error)) from error

    return BeforeValidator(parsed)


def _entries(value: Any) -> list[Any]:
    return [{"model": item} if isinstance(item, str) else item for item in _listed(value)]


_Path = Annotated[str, Field(min_length=1)]
# How TOML gives each kind of option.
_KINDS: dict[str, Any] = {
    "words": Annotated[list[str], BeforeValidator(_words), AfterValidator(tuple)],
    "sizes": Annotated[list[int], BeforeValidator(_sizes), AfterValidator(tuple)],
    "counts": Annotated[list[int], BeforeValidator(_sizes), AfterValidator(tuple)],
    "shapes": Annotated[dict[str, tuple[int, ...]], _parsed_by(models.parse_shapes)],
    "sweeps": Annotated[dict[str, tuple[int, ...]], _parsed_by(parse_sweeps)],
    "tags": Annotated[dict[str, str], _parsed_by(parse_tags)],
    "text": str,
    "path": _Path,
    "seconds": float,
    "duration": Annotated[float | str, AfterValidator(duration)],
    "percent": Annotated[float | str, AfterValidator(percentage)],
    "number": float,
    "numbers": Annotated[
        list[float], BeforeValidator(lambda value: [*map(number, _words(value))]), AfterValidator(tuple)
    ],
    "latency": Annotated[float | str, AfterValidator(milliseconds)],
    "integer": int,
    "switch": bool,
}
_OF_A_MODEL = [each.name for each in fields(ModelEntry) if each.name in OPTIONS]
_SYNONYMS = {"batches": "batch", "shapes": "shape", "precisions": "precision", "schedules": "schedule"}
_SYNONYMS |= {"tags": "tag", "device": "devices", "runtime": "runtimes", "model": "models", "sweeps": "sweep"}


class _Settings(Table):
    """Options, for the whole suite or for one model."""

    def given(self) -> dict[str, Any]:
        """The options that were set, as fields of a Request."""
        keys = {name: option.key for name, option in OPTIONS.items()}
        return {name: getattr(self, key) for name, key in keys.items() if key in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _singular_or_plural(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        synonyms = {word: key for word, key in _SYNONYMS.items() if key in cls.model_fields}
        renamed: dict[Any, Any] = {synonyms.get(key.lower(), key): value for key, value in table.items()}
        if len(renamed) < len(table):
            raise ValueError("a key is given both in the singular and in the plural; keep one")
        for key in (key.lower().replace("-", "_") for key in renamed):
            if key not in cls.model_fields and key in _Suite.model_fields:
                raise ValueError(f'"{key}" is for the whole suite; move it above the first [[models]]')
        return renamed


def _table(options: Iterable[str], **own: Any) -> Any:
    keys: dict[str, Any] = {OPTIONS[name].key: (_KINDS[OPTIONS[name].kind], None) for name in options}
    return create_model("Table", __base__=_Settings, **own, **keys)


_Model = _table(_OF_A_MODEL, model=(_Path, ...))
_Models = Annotated[list[_Model], BeforeValidator(_entries)]  # type: ignore[valid-type]
_Suite = _table(OPTIONS, models=(_Models, []), config=(_Path, None))


def load_suite(path: Path, flags: Mapping[str, Any]) -> tuple[Request, Path | None]:
    """The suite's request, overridden by `flags` (fields of a Request), and the fleet file that it names."""
    file = Path(plan.path_from(Path.cwd(), str(path)))
    suite = tomlfile.parse(tomlfile.read_text(file), _Suite, path)
    entries = tuple(ModelEntry(each.model, **each.given()) for each in suite.models)
    request = _overridden(plan.anchored(Request(entries=entries, **suite.given()), file.parent), flags)
    if not request.all_entries():
        raise InputError(f'{path} names no model; add a line such as: models = ["resnet50"]')
    try:
        request = request.checked()
    except InputError as error:
        raise InputError(f"{path}{' with these flags' if flags else ''}: {error}") from error
    return request, Path(plan.path_from(file.parent, suite.config)) if suite.config else None


def _overridden(request: Request, flags: Mapping[str, Any]) -> Request:
    """The request overridden by flags, even a model's own settings. Tags and shapes are merged by key."""
    shapes = flags.get("shapes", {})
    own = {key: flags[key] for key in _OF_A_MODEL if key in flags and key != "shapes"}

    def kept(settings: Request | ModelEntry) -> dict[str, Any]:
        return {"sweeps": {name: sizes for name, sizes in settings.sweeps.items() if name not in shapes}}

    entries = tuple(
        replace(each, **kept(each) | own, shapes={k: shapes.get(k, v) for k, v in each.shapes.items()})
        for each in (() if "models" in flags else request.entries)
    )
    merged = {"shapes": {**request.shapes, **shapes}, "tags": {**request.tags, **flags.get("tags", {})}}
    return replace(request, **{**kept(request), **flags, **merged}, entries=entries)
