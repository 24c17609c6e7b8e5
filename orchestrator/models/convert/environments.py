"""The Python in which a framework runs: this one with an extra, or one of its own that uv makes."""

import fcntl
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, installing
from orchestrator.home import home
from orchestrator.models.convert.process import announce
from orchestrator.text import one_line
from orchestrator.values import fingerprint


@dataclass(frozen=True)
class Extra:
    """Packages that are installed beside orch."""

    name: str
    modules: tuple[str, ...]

    def python(self, model: str) -> str:
        if missing := [name for name in self.modules if not importlib.util.find_spec(name)]:
            raise InputError(
                f'{model} needs the extra "{self.name}" ({", ".join(missing)} missing); '
                + installing(self.name)
            )
        return sys.executable

    def versions(self) -> list[str]:
        def version(name: str) -> str:
            try:
                return importlib.metadata.version(name)
            except importlib.metadata.PackageNotFoundError:  # on the path, but not installed
                return "unknown"

        return [version(name) for name in self.modules]


@dataclass(frozen=True)
class Isolated:
    """Packages that pin what orch cannot live with. They are installed in the home on first use."""

    name: str
    requirements: tuple[str, ...]
    python_version: str = "3.11"

    def python(self, model: str) -> str:
        folder = home() / "environments" / f"{self.name.lower()}-{fingerprint(self.versions())[:12]}"
        python, ready = folder / "bin" / "python", folder / "ready"
        folder.parent.mkdir(exist_ok=True)
        with folder.with_suffix(".lock").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not (ready.exists() and python.exists()):
                announce(f"installing {self.name} in {folder}, which happens once")
                shutil.rmtree(folder, ignore_errors=True)
                self._uv(model, folder, "venv", "--no-project", "--python", self.python_version, str(folder))
                self._uv(model, folder, "pip", "install", "--python", str(python), *self.requirements)
                ready.touch()
        return str(python)

    def versions(self) -> list[str]:
        return [self.python_version, *self.requirements]

    def _uv(self, model: str, folder: Path, *arguments: str) -> None:
        import uv

        # Not in the user's folder, where uv would obey their project's settings.
        command = [uv.find_uv_bin(), "--quiet", "--color", "never", *arguments]
        done = subprocess.run(command, cwd=folder.parent, capture_output=True, text=True, errors="replace")
        if done.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            cause = one_line(re.sub(r"(?<=://)[^/\s]*@|[×╰├│─▶]", "", done.stderr), 240)
            raise InputError(
                f"{model} needs {self.name}, which uv could not install ({cause}); "
                "check the network and the disk, or export the model to ONNX on another machine"
            )


TORCH = Extra("torch", ("torch", "onnxscript"))
TORCHVISION = Extra("torch", (*TORCH.modules, "torchvision"))
TIMM = Extra("torch", (*TORCHVISION.modules, "timm"))
TRANSFORMERS = Extra("language", ("torch", "transformers"))
LITERT = Extra("tflite", ("ai_edge_litert",))
TENSORFLOW = Isolated(
    "TensorFlow",
    (
        "tensorflow-cpu==2.22.0; platform_machine == 'x86_64'",
        "tensorflow==2.22.0; platform_machine != 'x86_64'",
        "tf2onnx==1.17.0",
    ),
)
MXNET = Isolated("MXNet", ("mxnet==1.9.1", "numpy==1.23.5", "onnx==1.14.1"))
