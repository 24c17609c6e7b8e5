"""Host locks: whoever measures or builds on a core or a GPU holds its lock, whatever their user or home.

They are `flock`s, so the kernel frees them when the last process that shares them ends.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from orch_worker import cores

# Not the temporary folder, which differs between users on macOS and under TMPDIR.
_SHARED_FOLDER = "/tmp/orch-locks"


class LockError(Exception):
    pass


def core_names(cpus: Sequence[int]) -> list[str]:
    """Without pinning, work lands on any core, so it takes them all."""
    return [f"core-{cores.physical_id(cpu):04}" for cpu in cpus] if cores.CAN_PIN else ["core-all"]


def acquire(names: Iterable[str]) -> list[int]:
    """Wait for every lock, in sorted order so that no two holders deadlock. Close the result to release."""
    held = []
    for name in sorted(set(names)):
        held.append(_open(name))
        fcntl.flock(held[-1], fcntl.LOCK_EX)
    return held


def occupy_one_core() -> None:
    """Lock a core until this process ends, and move there. Workers take cores from the low end."""
    candidates = cores.physical()[::-1]
    for cpu in candidates:
        handle = _open(core_names([cpu])[0])
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(handle)
    else:
        cpu = candidates[os.getpid() % len(candidates)]
        acquire(core_names([cpu]))
    cores.pin([cpu])


def _open(name: str) -> int:
    folder = Path(os.environ.get("ORCH_LOCK_DIR") or _SHARED_FOLDER)
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        # Linux refuses O_CREAT on another user's file in a sticky folder, so create and open apart.
        with contextlib.suppress(FileExistsError):
            created = os.open(folder / name, os.O_CREAT | os.O_EXCL | os.O_RDONLY)
            os.fchmod(created, 0o444)
            os.close(created)
        return os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        raise LockError(
            f"cannot use the host lock {folder / name} ({error.strerror}); "
            f"make {folder} writable for all with chmod 1777"
        ) from error
