"""The name of an artifact, known before it is built."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

from orch_worker import nvrtc
from orchestrator.compiler import targets
from orchestrator.values import Blob, Target, fingerprint


def artifact_key(graph: Blob, precision: str, target: Target, schedule: str) -> str:
    """A hash of everything that decides an artifact's content."""
    device_compiler = nvrtc.version() if targets.is_cuda(target) else None
    return fingerprint(graph.sha256, precision, target.spec, schedule, device_compiler, *_toolchain())


def source_hash(root: Path) -> str:
    """A hash of the names and contents of the Python and CUDA files under `root`."""
    return fingerprint(
        {
            path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in root.rglob("*")
            if path.suffix in (".py", ".cuh")
        }
    )


@functools.cache
def _toolchain() -> tuple[str, str]:
    return metadata.version("apache-tvm"), source_hash(Path(__file__).parent)
