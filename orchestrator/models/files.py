"""A model that is a file: its format, and a key that covers its content."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto

from orch_worker.host.cache import Cache
from orchestrator.errors import InputError
from orchestrator.models import language, locate, memo
from orchestrator.models.convert.conversion import recipe
from orchestrator.models.formats import Format, format_of, frameworks
from orchestrator.models.formats.companions import companion_path
from orchestrator.models.inputs.preprocessing import read_config
from orchestrator.models.source import Recipe, Wishes
from orchestrator.text import quoted
from orchestrator.values import Blob


def find(spec: str, cache: Cache, wishes: Wishes) -> Recipe:
    with reading(spec):
        if language.is_causal(read_config(config := locate.absolute(spec) / language.CONFIG)) and (
            parts := sorted(config.parent.glob(language.PARTS))
        ):
            return language.find(
                config, parts, locate.default_name(config.with_name("model")), str(config.parent), cache
            )
        path = locate.model_file(spec)
        if conversion := frameworks.conversion_of(path, wishes):
            return recipe(conversion, locate.default_name(path), str(path), cache)
        kind = format_of(path)
    key = _content_key(path, kind, cache)

    def read() -> ModelProto:
        with reading(path):
            model = kind.read(path)
        if _content_key(path, kind, cache) != key:
            raise _changed(path)
        return model

    return Recipe(key, locate.default_name(path), str(path), read)


def _content_key(path: Path, kind: Format, cache: Cache) -> str:
    with reading(path):
        digest = Blob.of(path).sha256
    list_key = memo.key_of("companions", digest)
    companions = memo.recall(cache, list_key)
    if companions is None:
        with reading(path):
            companions = kind.companions(path)
            if Blob.of(path).sha256 != digest:
                raise _changed(path)
        memo.record(cache, list_key, companions)
    with reading(path):
        files = [companion_path(path, location) for location in companions]
        return memo.key_of("file", digest, [Blob.of(file).sha256 for file in files])


@contextlib.contextmanager
def reading(what: str | Path) -> Iterator[None]:
    """Turn an OSError into an InputError. Only for the user's files: a full cache disk is not bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot read {quoted(error.filename or what)}: {error.strerror}; check its path and permissions"
        ) from None


def _changed(path: Path) -> InputError:
    return InputError(f"{quoted(path)} changed while it was being read; try again once it is written")
