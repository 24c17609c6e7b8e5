"""Finds the other files that a model names, and only those that came with it."""

from pathlib import Path, PurePosixPath

from orchestrator.errors import InputError
from orchestrator.models.text import quoted


def companion_path(model: Path, location: str) -> Path:
    relative = PurePosixPath(location.replace("\\", "/"))
    path = model.parent / relative
    keeps = f"{quoted(model)} keeps weights in {quoted(location)}"
    outside = InputError(f"{keeps}, outside its folder; save the model with its weights beside it")
    if relative.is_absolute() or ".." in relative.parts or "\0" in location:
        raise outside
    if not path.is_file():
        raise InputError(f"{keeps}, which is missing; copy that file into the model's folder")
    # In a Hugging Face cache both files are links into one other folder.
    if not any(
        path.resolve().is_relative_to(home) for home in (model.parent.resolve(), model.resolve().parent)
    ):
        raise outside
    return path
