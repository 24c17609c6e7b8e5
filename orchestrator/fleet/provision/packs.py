"""A pack is a set of files, named by its content, that travels to a host as one verified stream."""

import fnmatch
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Member:
    path: str
    size: int
    checksum: str
    """Any text that changes with the content, and is known without reading it."""
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Pack:
    label: str
    name: str
    members: tuple[Member, ...]

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def make_pack(label: str, members: Iterable[Member], leave_out: Sequence[str] = (), salt: str = "") -> Pack:
    unwanted = re.compile("|".join(map(fnmatch.translate, ("*.pyc", "../*", "/*", *leave_out))))
    kept = tuple(sorted((m for m in members if not unwanted.match(m.path)), key=lambda m: m.path))
    content = digest([salt, [(member.path, member.size, member.checksum) for member in kept]])
    return Pack(label, f"{re.sub(r'[^A-Za-z0-9.]+', '-', label)}-{content}", kept)


def stream(pack: Pack) -> Iterator[bytes]:
    """gzip of, for each file, a line [path, size], its bytes and their SHA-256; then the line `null`."""
    squeeze = zlib.compressobj(1, wbits=31)
    for member in pack.members:
        sha = hashlib.sha256()
        pending = squeeze.compress(json.dumps([member.path, member.size]).encode() + b"\n")
        with member.open() as file:
            while chunk := file.read(_CHUNK_BYTES):
                sha.update(chunk)
                yield pending + squeeze.compress(chunk)
                pending = b""
        yield pending + squeeze.compress(sha.digest())
    yield squeeze.compress(b"null\n") + squeeze.flush()
