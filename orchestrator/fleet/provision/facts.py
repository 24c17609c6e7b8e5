"""What a host is, and whether it can work."""

from dataclasses import dataclass

from orchestrator.errors import InputError

MIN_PYTHON = (3, 10)
MIN_GLIBC = (2, 27)
_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")}  # those with a TVM wheel


class UnusableHostError(InputError):
    """The host cannot run a worker as it stands."""


@dataclass(frozen=True)
class Python:
    path: str
    version: tuple[int, ...]
    flaw: str = ""
    """Why it will not do, apart from its age."""

    @property
    def usable(self) -> bool:
        return self.version >= MIN_PYTHON and not self.flaw


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    name: str
    compute_capability: str | None
    driver: str


@dataclass(frozen=True)
class HostFacts:
    hostname: str
    os: str
    arch: str
    bits: int
    libc: str
    """`glibc`, `musl`, `macos`, or '' when unknown."""
    libc_version: tuple[int, ...]
    python: Python | None
    """The first usable one, or else the newest that was found."""
    cards: tuple[Card, ...]
    free_bytes: int | None


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def why_unusable(facts: HostFacts, needed_bytes: int = 0) -> str | None:
    """The cause and the fix, worded to follow the host's name."""
    if facts.bits != 64:
        return f"runs a 32-bit system ({facts.arch}), and TVM is built for 64 bits; install a 64-bit system"
    if (facts.os, facts.arch) not in _PLATFORMS:
        return (
            f"runs {facts.os} on {facts.arch}, for which TVM has no wheel; "
            "use Linux on x86_64 or aarch64, or a Mac with Apple silicon"
        )
    if facts.os == "Linux" and (facts.libc != "glibc" or facts.libc_version < MIN_GLIBC):
        has = f"{facts.libc or 'an unknown C library'} {dotted(facts.libc_version)}".strip()
        return (
            f"has {has}, and TVM needs glibc {dotted(MIN_GLIBC)} or newer; "
            "use a system such as Ubuntu 22.04, or an SSH server in a container of one"
        )
    if facts.python is None or not facts.python.usable:
        found = ""
        if facts.python:
            found = f" ({facts.python.path} {facts.python.flaw or 'is ' + dotted(facts.python.version)})"
        fix = "install one, or name it with --python"
        return f"has no usable Python {dotted(MIN_PYTHON)} or newer{found}; {fix}"
    if facts.free_bytes is not None and facts.free_bytes < needed_bytes:
        return (
            f"has {facts.free_bytes / 1e6:.0f} MB free, and needs {needed_bytes / 1e6:.0f} MB; "
            "free some space, or make ~/.orch there a link to a larger disk"
        )
    return None


def require_usable(name: str, facts: HostFacts, needed_bytes: int = 0) -> Python:
    reason = why_unusable(facts, needed_bytes)
    if reason or facts.python is None:
        raise UnusableHostError(f"{name} {reason}")
    return facts.python
