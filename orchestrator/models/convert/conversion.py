"""Conversion → Recipe: convert a model once, and say how to run it in its own framework."""

import functools
import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from orch_worker.host.cache import Cache
from orchestrator.errors import InputError
from orchestrator.home import log_file
from orchestrator.models import memo
from orchestrator.models.convert import process
from orchestrator.models.convert.environments import Extra, Isolated
from orchestrator.models.formats import onnx_file
from orchestrator.models.inputs import preprocessing
from orchestrator.models.source import Native, Recipe, Stamp
from orchestrator.text import quoted
from orchestrator.values import Blob, RunWarning


@dataclass(frozen=True)
class Conversion:
    environment: Extra | Isolated
    script: str  # a module in scripts/
    settings: Mapping[str, Any] = field(default_factory=dict)  # for its `load`; they count in the key
    paths: Mapping[str, Path] = field(default_factory=dict)  # more settings, which do not
    files: tuple[Path, ...] = ()  # all that it reads; their content counts
    made_by_code: bool = False  # the user's code may read anything, so only running it tells what it makes
    into: str = "ONNX"  # for people


def recipe(conversion: Conversion, name: str, origin: str, cache: Cache) -> Recipe:
    python = conversion.environment.python(quoted(origin))
    stamps = tuple(map(Stamp.of, conversion.files))

    def command(**more: Any) -> tuple[str, ...]:
        settings = {
            **conversion.settings,
            **{key: str(path) for key, path in conversion.paths.items()},
            **more,
        }
        return python, "-P", str(process.LAUNCH), conversion.script, json.dumps(settings)

    if conversion.made_by_code:
        conversion = replace(
            conversion, settings={**conversion.settings, **_ask((*command(), "identify"), origin)}
        )
    contents = [Blob.of(file).sha256 for file in conversion.files]
    key = memo.key_of(conversion.script, conversion.settings, conversion.environment.versions(), contents)
    facts_key = memo.key_of("conversion", key)

    @functools.cache
    def convert() -> tuple[dict[str, Any], Path]:
        process.announce(f"converting {quoted(origin)} to {conversion.into}, which happens once")
        out = Path(tempfile.mkdtemp(dir=cache.scratch), "model.onnx")
        facts = _ask((*command(), "convert", str(out)), origin)
        if tuple(map(Stamp.of, conversion.files)) != stamps:
            raise InputError(
                f"{quoted(origin)} changed while it was being read; try again once it is written"
            )
        onnx_file.check_total(Path(origin), sum(file.stat().st_size for file in out.parent.iterdir()))
        memo.record(cache, facts_key, facts)
        return facts, out

    def read() -> ModelProto:
        out = convert()[1]
        model = onnx_file.read(out)
        out.unlink()
        convert.cache_clear()
        return model

    facts = memo.recall(cache, facts_key) or convert()[0]
    again = command(inputs=facts["inputs"], fingerprint=facts["fingerprint"])
    return Recipe(
        key,
        name,
        origin,
        read,
        facts["default_sizes"],
        native=Native(facts["framework"], key, again, stamps, facts["format"]),
        preprocessing=preprocessing.from_timm(facts["image"]),
        warnings=tuple(RunWarning(*each) for each in facts["warnings"].items()),
        seeded=facts["seeded"],
        quantized=facts["quantized"],
    )


def _ask(command: tuple[str, ...], origin: str) -> dict[str, Any]:
    on_one_core = (sys.executable, "-P", "-m", "orchestrator.models.convert.on_one_core")
    with log_file("conversions").open("ab") as log:
        try:
            return process.ask((*on_one_core, *command), log)
        except process.ScriptError as error:
            raise InputError(f"{quoted(origin)} {error}") from None
