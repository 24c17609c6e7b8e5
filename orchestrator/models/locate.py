"""From what the user typed to a model's file and its name."""

import os
import re
import stat
from pathlib import Path

from orchestrator.errors import InputError, suggestion
from orchestrator.models.specs import BUILT_INS
from orchestrator.text import listed, one_line, quoted

MAX_NAME = 200
SAVED_MODEL = "saved_model.pb"
_GENERIC = re.compile(r"model|onnx|saved_model|frozen(_inference)?_(graph|model)|\d+", re.IGNORECASE)
_MXNET_ENDING = re.compile(r"-symbol(?=\.json$)|-\d+(?=\.params$)", re.IGNORECASE)
_SUFFIXES = (".onnx", ".pt2", ".tflite", ".keras", ".h5", ".pb", "-symbol.json")  # only for suggestions
_HUB_FOLDER = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/[0-9a-f]+")


def absolute(spec: str) -> Path:
    """An absolute path. Links are kept, since external data lies beside the link and not its target."""
    path = Path(os.path.expanduser(spec)).absolute()  # noqa: PTH111 (Path's own raises for an unknown user)
    return path.parent.resolve() / path.name if ".." in path.parts else path


def model_file(spec: str) -> Path:
    path = absolute(spec)
    try:
        mode = path.stat().st_mode if spec.strip() else None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        mode = None
    if mode is None:
        raise _not_found(spec, path)
    if stat.S_ISDIR(mode):
        if (path / SAVED_MODEL).is_file():
            return path / SAVED_MODEL
        versions = [each.parent for each in sorted(path.glob(f"*/{SAVED_MODEL}"))]
        inside = _model_files(path) or _model_files(path / "onnx") or versions
        fix = f"give a file in it: {listed(map(str, inside), 3)}" if inside else "give a model's file"
        raise InputError(f"{quoted(spec)} is a folder; {fix}")
    if not stat.S_ISREG(mode):
        raise InputError(f"{quoted(spec)} is not a regular file; save the model to a file first")
    return path


def default_name(path: Path) -> str:
    """The file's stem or, if that says nothing, the nearest folder's name that does."""
    plain = Path(_HUB_FOLDER.sub(r"\1", _MXNET_ENDING.sub("", path.as_posix())))
    names = (plain.stem, *(folder.name for folder in plain.parents[:3]))
    name = next((name for name in names if name.strip() and not _GENERIC.fullmatch(name)), plain.stem)
    return one_line(name, MAX_NAME - 1) or "model"


def checked_name(name: str) -> str:
    if not name.strip() or len(name) > MAX_NAME or not name.isprintable():
        raise InputError(f"--name {quoted(name)} is not usable; give 1 to {MAX_NAME} printable characters")
    return name.strip()


def _not_found(spec: str, path: Path) -> InputError:
    if "://" in spec:
        return InputError(f"{quoted(spec)} is a web address; download the model and give its path")
    if "/" in spec or path.suffix:
        near = suggestion(path.name, (each.name for each in _model_files(path.parent)))
        return InputError(f"no file {quoted(spec)}{near}; check the path, or see the built-ins: orch models")
    near = suggestion(spec, [*BUILT_INS, *(each.name for each in _model_files(Path()))])
    return InputError(
        f"no model {quoted(spec)}{near}; give a model's file or a built-in: {', '.join(BUILT_INS)}"
    )


def _model_files(folder: Path) -> list[Path]:
    try:
        return sorted(
            each
            for each in folder.iterdir()
            if each.name.lower().endswith(_SUFFIXES) and each.name.isprintable()
        )
    except (OSError, ValueError):
        return []
