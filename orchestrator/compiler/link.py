"""Object files → a shared library, with the C compiler on PATH or the linker of the extra `cross`."""

import errno
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.compiler import targets
from orchestrator.errors import BuildError

_MACOS_FLAGS = ("-shared", "-Wl,-undefined,dynamic_lookup")


def linkers(triple: str) -> list[list[str]]:
    """The commands that may link for `triple`, best first. Raises BuildError if there is none."""
    arch = _arch(triple.partition("-")[0])
    system = "Darwin" if "apple" in triple else "Linux" if "linux" in triple else None
    if system is None:
        raise BuildError(f"cannot link for {triple}; set the target's mtriple to a Linux or macOS one")
    native = (arch, system) == (_arch(platform.machine()), platform.system()) and "android" not in triple
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    commands = []
    if native and compiler:
        # Without the standard libraries, the artifact names no glibc version that a worker may lack.
        # The few functions that it needs are already in the process that loads it.
        commands.append([compiler, *(_MACOS_FLAGS if system == "Darwin" else ("-shared", "-nostdlib"))])
    if importlib.util.find_spec("ziglang"):
        zig = [sys.executable, "-m", "ziglang"]
        if system == "Darwin":
            commands.append([*zig, "cc", "-target", f"{arch}-macos", *_MACOS_FLAGS])
        else:
            commands.append([*zig, "ld.lld", "-shared"])
    if not commands:
        cause = "there is no C compiler on PATH" if native else f"this machine has no linker for {triple}"
        raise BuildError(f"{cause}; install the extra that supplies a linker: pip install 'orch[cross]'")
    return commands


def link(commands: Sequence[Sequence[str]], objects: Sequence[str], out: Path) -> None:
    """Link with the first of `commands` that succeeds."""
    for command in commands:
        done = subprocess.run(
            [*command, "-o", str(out), *objects],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
        )
        if done.returncode == 0:
            return
        if "No space left" in done.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out))
    cause = next(iter(done.stderr.strip().splitlines()), f"exit status {done.returncode}")
    fix = "check the target's mtriple" if "ziglang" in command else "try another: pip install 'orch[cross]'"
    raise BuildError(f"the linker failed ({cause}); {fix}")


def _arch(name: str) -> str:
    return targets.arch_name(name.lower())
