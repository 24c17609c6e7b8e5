"""launch.py SCRIPT SETTINGS identify | convert OUT | run FEED OUT | follow FEED OUT | save FEED OUT PRECISION

Prints one JSON object: the answer, or {"refusal": ...}. Whatever else is printed goes to standard error.
It ends when its standard input closes, so it never outlives orch.
"""

import importlib
import importlib.util
import json
import os
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = "orch_scripts"
_REFUSALS = {
    **dict.fromkeys(
        ("identify", "convert"),
        ("cannot be converted to ONNX", "export it to ONNX yourself, and give that file"),
    ),
    "run": ("fails on these inputs", "check their shapes"),
    "follow": ("fails on these tokens", "ask for fewer"),
    "save": ("cannot be exported at these shapes and this precision", "give it as file.py:function"),
}


def identify(loaded: Any, settings: Any) -> dict[str, Any]:
    return {"fingerprint": loaded.fingerprint}


def convert(loaded: Any, settings: Any, out: str) -> dict[str, Any]:
    import onnx

    loaded.export(Path(out))
    graph = onnx.load(out, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [
        (value.name, next((size.dim_value for size in value.type.tensor_type.shape.dim), 0))
        for value in graph.input
        if value.name not in weights
    ]
    facts = {name: value for name, value in vars(loaded).items() if not callable(value)}
    return {"inputs": inputs, **facts}


def run(loaded: Any, settings: Any, feed: str, out: str) -> dict[str, Any]:
    outputs = in_batches(loaded.run, _arrays(settings, feed), dict(settings["inputs"]))
    with Path(out).open("wb") as file:
        np.savez(file, *outputs)
    return {}


def follow(loaded: Any, settings: Any, feed: str, out: str) -> dict[str, Any]:
    with np.load(feed) as archive, Path(out).open("wb") as file:
        np.savez(file, loaded.follow(*archive.values()))
    return {}


def save(loaded: Any, settings: Any, feed: str, out: str, precision: str) -> dict[str, Any]:
    loaded.save(_arrays(settings, feed), Path(out), precision)
    return {}


def _arrays(settings: Any, feed: str) -> dict[str, Any]:
    with np.load(feed) as archive:
        return {name: archive[f"arr_{place}"] for place, (name, _) in enumerate(settings["inputs"])}


def in_batches(model: Any, arrays: dict[str, Any], fixed: dict[str, int]) -> list[Any]:
    """Run a model whose first sizes are `fixed` (0: any) on another batch, one batch of its own at a time.

    orch changes a fixed batch only after proving that samples are treated apart, on every first axis.
    """
    batched = [name for name, array in arrays.items() if fixed[name] and len(array) != fixed[name]]
    if not batched:
        return list(model(arrays))
    own, wanted = fixed[batched[0]], len(arrays[batched[0]])
    parts = [
        model(arrays | {name: arrays[name][np.arange(start, start + own) % wanted] for name in batched})
        for start in range(0, wanted, own)
    ]
    return [np.concatenate(pieces)[:wanted] for pieces in zip(*parts, strict=True)]


def _answer(script: str, text: str, action: str, *files: str) -> dict[str, Any]:
    # This folder alone becomes importable: orch's own packages must not leak into another environment.
    spec = importlib.util.spec_from_file_location(_PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    common, settings = importlib.import_module(f"{_PACKAGE}.common"), json.loads(text)
    actions: dict[str, Any] = {each.__name__: each for each in (identify, convert, run, follow, save)}
    try:
        with common.refusing("needs a package that does not load", "install it again"):
            module = importlib.import_module(f"{_PACKAGE}.{script}")
        with common.refusing("cannot be loaded", "check that its own framework runs it"):
            loaded = module.load(settings)
        if settings.get("fingerprint", loaded.fingerprint) != loaded.fingerprint:
            raise common.RefusalError(
                "is not the same each time that it is made; seed it, or load its weights"
            )
        with common.refusing(*_REFUSALS[action]):
            return dict(actions[action](loaded, settings, *files))
    except common.RefusalError as refusal:
        traceback.print_exc()
        return {"refusal": str(refusal)}
    except MemoryError:
        return {"refusal": "does not fit in memory; free some, or use a smaller --shape"}


def _end_with(parent: int) -> None:
    os.read(parent, 1)
    os._exit(1)


def main() -> None:
    answers, parent = os.fdopen(os.dup(1), "w"), os.dup(0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    arguments, sys.argv = sys.argv[1:], sys.argv[:1]  # a user's file may parse them
    with answers:
        json.dump(_answer(*arguments), answers)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # frameworks take seconds to shut down, and a user's threads may never


if __name__ == "__main__":
    main()
