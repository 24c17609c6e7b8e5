"""Other frameworks' files, told apart by content. To add one, write a script and list its sign in SIGNS."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from orchestrator.errors import InputError
from orchestrator.models.convert import environments
from orchestrator.models.convert.conversion import Conversion
from orchestrator.models.formats import mxnet_files, onnx_file
from orchestrator.models.locate import SAVED_MODEL
from orchestrator.models.source import Wishes
from orchestrator.text import quoted

_HEAD_BYTES = 4096
_EXPORT = (
    "load it in PyTorch and write it with "
    'torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2"), '
    "or give file.py:function"
)


def conversion_of(path: Path, wishes: Wishes) -> Conversion | None:
    """How to convert a file from its framework. None if it is no known framework's."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for sign, describe in SIGNS:
        if re.match(sign, head, re.DOTALL) and (conversion := describe(path, wishes)):
            onnx_file.check_total(path, sum(file.stat().st_size for file in conversion.files))
            return conversion
    return None


def _tflite(path: Path, wishes: Wishes) -> Conversion:
    settings = {"shapes": dict(wishes.shapes), "integers": wishes.integers}
    return Conversion(environments.LITERT, "litert", settings, {"file": path}, (path,))


def _tensorflow(path: Path, *more: Path, **settings: str) -> Conversion:
    return Conversion(environments.TENSORFLOW, "tf", settings, {"file": path}, (path, *more))


def _saved_model(path: Path, wishes: Wishes) -> Conversion:
    if path.name != SAVED_MODEL:
        raise InputError(
            f"{quoted(path)} is a SavedModel's graph; name it {SAVED_MODEL}, beside its variables"
        )
    parts = (file for folder in ("variables", "assets") for file in (path.parent / folder).rglob("*"))
    return _tensorflow(path, *sorted(filter(Path.is_file, parts)), kind="saved_model")


def _archive(path: Path, wishes: Wishes) -> Conversion | None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = set(archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError(
            f"{quoted(path)} starts like a zip archive, as PyTorch and Keras files do, "
            "but is truncated or damaged; download or save it again"
        ) from None
    inner = {name.partition("/")[2] for name in members}
    if "archive_format" in inner or "serialized_exported_program.json" in members:
        return Conversion(environments.TORCH, "pt2", {}, {"file": path}, (path,))
    if {"config.json", "metadata.json"} <= members:
        return _tensorflow(path, kind="keras", suffix="keras")
    if "constants.pkl" in inner:
        raise InputError(
            f"{quoted(path)} is TorchScript, which is made of pickles and so is never loaded; "
            "write the original module with torch.export.save, or give file.py:function"
        )
    return _pickle(path, wishes) if "data.pkl" in inner else None


def _pickle(path: Path, wishes: Wishes) -> NoReturn:
    raise InputError(
        f"{quoted(path)} is a PyTorch checkpoint or another pickle: a state dict holds no graph, "
        f"and orch never unpickles a module; {_EXPORT}"
    )


def _mxnet(symbol: Path, params: Path, wishes: Wishes) -> Conversion:
    paths, settings = {"file": symbol, "params": params}, {"shapes": dict(wishes.shapes)}
    return Conversion(environments.MXNET, "mx", settings, paths, (symbol, params))


SIGNS: tuple[tuple[bytes, Callable[[Path, Wishes], Conversion | None]], ...] = (
    (rb"....TFL3", _tflite),
    (rb"PK\x03\x04", _archive),
    (rb"\x80[\x02-\x05](?!\0{6})", _pickle),  # safetensors can start alike
    (rb"\x89HDF\r\n", lambda path, _: _tensorflow(path, kind="keras", suffix="h5")),
    (rb"\x08\x01\x12", _saved_model),
    # GraphDef.node, which starts with a name and an operator.
    (
        rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x80-\xff]?[\0-\x7f][\w./>-]+\x12[\x01-\x40][A-Z_]\w",
        lambda path, _: _tensorflow(path, kind="frozen"),
    ),
    (
        rb'(\xef\xbb\xbf)?\s*\{.*("nodes"\s*:\s*\[\s*\{.*"op"\s*:|"arg_nodes"\s*:)',
        lambda path, wishes: _mxnet(path, mxnet_files.params_of(path), wishes),
    ),
    (re.escape(mxnet_files.MAGIC), lambda path, wishes: _mxnet(mxnet_files.symbol_of(path), path, wishes)),
)
