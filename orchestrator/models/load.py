"""spec → Model: read, check and identify a model once, and find it in the cache from then on."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from onnx import ModelProto

from orch_worker.cache import Cache
from orchestrator.errors import InputError
from orchestrator.models import graphs, locate, memo, skeleton, zoo
from orchestrator.models.formats import Format, format_of
from orchestrator.models.formats.companions import companion_path
from orchestrator.models.identity import identify
from orchestrator.models.source import Input, Source
from orchestrator.models.text import quoted
from orchestrator.models.validate import GraphError, declared_inputs, validated
from orchestrator.values import Blob, Model


def load_model(spec: str, cache: Cache, *, name: str | None = None) -> tuple[Model, Source]:
    """Load a built-in by its name, in any letter case, or a file by its path."""
    name = None if name is None else locate.checked_name(name)
    built_in = spec.strip().lower()
    if built_in in zoo.BUILDERS:
        key = memo.key_of("built-in", built_in)
        model, source = _load(cache, key, name or built_in, built_in, zoo.BUILDERS[built_in])
        return model, replace(source, default_sizes=zoo.DEFAULT_SIZES, largest_sizes=zoo.LARGEST_SIZES)
    with _reading(spec):
        path = locate.model_file(spec)
        kind = format_of(path)
    key = _content_key(path, kind, cache)

    def read() -> ModelProto:
        with _reading(path):
            model = kind.read(path)
        if _content_key(path, kind, cache) != key:
            raise _changed(path)
        return model

    return _load(cache, key, name or locate.default_name(path), str(path), read)


def _content_key(path: Path, kind: Format, cache: Cache) -> str:
    with _reading(path):
        digest = Blob.of(path).sha256
    list_key = memo.key_of("companions", digest)
    companions = memo.recall(cache, list_key)
    if companions is None:
        with _reading(path):
            companions = kind.companions(path)
            if Blob.of(path).sha256 != digest:
                raise _changed(path)
        memo.record(cache, list_key, companions)
    with _reading(path):
        files = [companion_path(path, location) for location in companions]
        return memo.key_of("file", digest, [Blob.of(file).sha256 for file in files])


def _load(
    cache: Cache, key: str, name: str, origin: str, read: Callable[[], ModelProto]
) -> tuple[Model, Source]:
    entries = f"{key}.skeleton", f"{key}.weights"
    facts = memo.recall(cache, key)
    if not facts or not all(memo.whole_entry(cache, entry, facts["sizes"][entry]) for entry in entries):
        try:
            model = validated(read())
            inputs = [asdict(each) for each in declared_inputs(model.graph)]
        except GraphError as error:
            raise InputError(f"{quoted(origin)} {error}") from None
        with cache.write(entries[0]) as light, cache.write(entries[1]) as weights:
            skeleton.split(model, light, weights)
        facts = {
            "identity": asdict(identify(model)),
            "inputs": inputs,
            "opset": graphs.opset(model),
            "sizes": {entry: cache.path(entry).stat().st_size for entry in entries},
        }
        memo.record(cache, key, facts)
    declared = tuple(
        Input(**each | {"dimensions": None if each["dimensions"] is None else tuple(each["dimensions"])})
        for each in facts["inputs"]
    )
    source = Source(name, key, declared, facts["opset"], cache.path(entries[0]), cache.path(entries[1]))
    return Model(name, origin, **facts["identity"]), source


@contextlib.contextmanager
def _reading(what: str | Path) -> Iterator[None]:
    """Around reads of the user's files only: a full disk under the cache is not bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot read {quoted(error.filename or what)}: {error.strerror}; check its path and permissions"
        ) from None


def _changed(path: Path) -> InputError:
    return InputError(f"{quoted(path)} changed while it was being read; try again once it is written")
