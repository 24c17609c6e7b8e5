"""Whether to trust a host's key. paramiko's own reader knows no markers or patterns, and rewrites files."""

import base64
import contextlib
import hashlib
import hmac
import os
import re
import shlex
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.fleet.ssh.errors import ChangedHostKeyError, HostKeyError, UnknownHostKeyError
from orchestrator.fleet.ssh.settings import Hop

_ASKING = threading.Lock()  # hosts are reached in parallel, and there is one terminal


@dataclass(frozen=True)
class Entry:
    marker: str
    kind: str
    key: bytes
    file: Path
    line: int


def entries(hop: Hop) -> list[Entry]:
    found = []
    for file in (*hop.user_known_hosts, *hop.global_known_hosts):
        try:
            text = file.read_text(encoding="utf-8-sig", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise HostKeyError(f"cannot read {file} ({error.strerror}); correct its permissions") from error
        for number, line in enumerate(text.splitlines(), 1):
            words = line.split()
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            with contextlib.suppress(ValueError):  # ssh skips a damaged line too
                if len(words) >= 3 and matches(words[0], hop.known_as):
                    found.append(Entry(marker, words[1], base64.b64decode(words[2]), file, number))
    return found


def matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        return patterns == _hashed(name, base64.b64decode(patterns.split("|")[2]))
    hits = [pattern for pattern in patterns.lower().split(",") if _fits(pattern.removeprefix("!"), name)]
    return bool(hits) and not patterns.startswith("#") and not any(hit.startswith("!") for hit in hits)


def _fits(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def verify(hop: Hop, kind: str, key: bytes, consent: Callable[[str, str], bool] | None) -> None:
    if _is_known(hop, key):
        return
    with _ASKING:
        if _is_known(hop, key):
            return
        if consent is None or not consent(hop.known_as, fingerprint(key)):
            raise UnknownHostKeyError(
                f"the host key of {hop.name} is not known ({kind} {fingerprint(key)}); "
                "if it is the right one, accept it with --accept-host-key, or connect once with ssh"
            )
        _remember(hop, kind, key)


def _is_known(hop: Hop, key: bytes) -> bool:
    listed = entries(hop)
    for entry in listed:
        if entry.marker == "@revoked" and entry.key == key:
            raise ChangedHostKeyError(
                f"the host key of {hop.name} is revoked in {entry.file}, line {entry.line}; "
                "ask the host's owner to replace it"
            )
    plain = [entry for entry in listed if not entry.marker]
    if plain and all(entry.key != key for entry in plain):
        raise ChangedHostKeyError(
            f"the host key of {hop.name} has changed to {fingerprint(key)}, so it may be another machine; "
            f"if its owner confirms the change, run: "
            f"{shlex.join(['ssh-keygen', '-R', hop.known_as, '-f', str(plain[0].file)])}"
        )
    return bool(plain)


def _remember(hop: Hop, kind: str, key: bytes) -> None:
    name = _hashed(hop.known_as, os.urandom(20)) if hop.hash_known_hosts else hop.known_as
    line = f"{name} {kind} {base64.b64encode(key).decode()}\n".encode()
    for file in hop.user_known_hosts[:1]:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file.open("ab") as output:
                unfinished = file.read_bytes()[-1:] not in (b"", b"\n")
                output.write(b"\n" * unfinished + line)
        except OSError as error:
            raise HostKeyError(f"cannot add to {file} ({error.strerror}); make it writable") from error
