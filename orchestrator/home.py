"""Where orch keeps its state."""

import os
from pathlib import Path

import platformdirs

from orchestrator.errors import InputError


def home() -> Path:
    """`ORCH_HOME`, or the platform's user data folder. It is created on first use."""
    path = Path(os.environ.get("ORCH_HOME") or platformdirs.user_data_dir("orch")).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot use {path} for orch's state ({error.strerror}); set ORCH_HOME to a writable folder"
        ) from error
    return path
