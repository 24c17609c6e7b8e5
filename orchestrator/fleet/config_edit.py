"""Changes the fleet file the way that its author would: everything else in it stays as it is."""

import codecs
import contextlib
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from orchestrator import tomlfile
from orchestrator.errors import InputError
from orchestrator.fleet.config import Config

_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_HEADER = re.compile(r"\s*\[.*\]\s*(#.*)?")


def add_worker(path: Path, device: str, worker: Mapping[str, Any]) -> bool:
    """False if it is there already. A worker with the same ssh and gpu takes these settings over its own."""
    settings = {key: value for key, value in worker.items() if value is not None}
    with _editing(path) as document:
        devices = _table(document, "devices", holds_tables=True)
        if device not in devices:
            devices[device] = tomlkit.inline_table() if isinstance(devices, InlineTable) else tomlkit.table()
        table = _table(document, "devices")[device]
        workers = table.get(_key(table, "workers"))
        place = _place(settings)
        same = [each for each in workers or () if _place(each) == place]
        if any(all(_get(each, key) == value for key, value in settings.items()) for each in same):
            return False
        if same:
            _update(same[0], settings)
        elif isinstance(workers, AoT):
            workers.append(tomlkit.item(settings))
        else:
            entry = tomlkit.value("{ " + _inline(settings) + " }" if settings else "{}")
            if workers is None:
                table["workers"] = workers = tomlkit.array()
            workers.append(entry)
    return True


def remove_workers(path: Path, device: str, ssh: str | None = None, gpu: int | str | None = None) -> int:
    """Remove the workers of `device` that fit `ssh` and `gpu`, where given. It goes with its last worker."""
    with _editing(path, keep_end=True) as document:
        devices = _get(document, "devices") or {}
        workers = _get(devices.get(device, {}), "workers") or []
        doomed = [
            index
            for index, (its_ssh, its_gpu) in enumerate(map(_place, workers))
            if ssh in (None, its_ssh) and (gpu is None or str(gpu) == its_gpu)
        ]
        if doomed and len(doomed) == len(workers):
            del devices[device]
        else:
            for index in reversed(doomed):
                del workers[index]
    return len(doomed)


def set_tracker(path: Path, **keys: Any) -> None:
    """A value of None removes its key."""
    with _editing(path) as document:
        _update(_table(document, "tracker"), keys)


def _key(table: Mapping[str, Any], name: str) -> str:
    return next((key for key in table if key.lower().replace("-", "_") == name), name)


def _get(table: Mapping[str, Any], name: str) -> Any:
    return table.get(_key(table, name))


def _place(worker: Mapping[str, Any]) -> tuple[str | None, str | None]:
    gpu = _get(worker, "gpu")
    return _get(worker, "ssh"), None if gpu is None else str(gpu)


def _table(document: Any, name: str, holds_tables: bool = False) -> Any:
    if _get(document, name) is None:
        document[name] = tomlkit.table(is_super_table=holds_tables)
    return _get(document, name)


def _update(table: Any, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if value is None:
            table.pop(_key(table, name), None)
        elif _get(table, name) != value:
            table[_key(table, name)] = value


def _inline(settings: Mapping[str, Any]) -> str:
    return ", ".join(tomlkit.dumps({key: value}).strip() for key, value in settings.items())


@contextlib.contextmanager
def _editing(path: Path, keep_end: bool = False) -> Iterator[Any]:
    try:
        file = Path(os.path.realpath(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        with _locked(file.parent):
            before = tomlfile.read_text(file) if file.exists() else ""
            tomlfile.parse(before, Config, path)
            pinned = _PinnedComments(before, keep_end)
            document = tomlkit.parse(pinned.text)
            content = document.unwrap()
            yield document
            if document.unwrap() != content:
                after = pinned.restore(tomlkit.dumps(document))
                if tomlfile.parse(after, Config, path) != Config.model_validate(document.unwrap()):
                    raise TOMLKitError("the change would move other settings")
                _write(file, after)
    except OSError as error:
        raise InputError(f"cannot change {path} ({error.strerror}); check its permissions") from error
    except (TOMLKitError, ValueError) as error:
        raise InputError(f"cannot change {path} as it is laid out ({error}); edit it by hand") from error


class _PinnedComments:
    """tomlkit counts the comments above a header as the end of the table before, and adds after them, or
    deletes them with that table. So during an edit they ride on their header's line, as a token."""

    def __init__(self, text: str, keep_end: bool) -> None:
        self._token = f"#{secrets.token_hex(8)}:"
        self._above: list[str] = []
        lines: list[str] = []
        for line in text.removesuffix("\n").split("\n") if text else ():
            if _HEADER.fullmatch(line):
                self._above.append(self._take_comments(lines))
                line += f"{self._token}{len(self._above) - 1}"
            lines.append(line)
        self._end = self._take_comments(lines) if keep_end else ""
        self.text = "".join(f"{line}\n" for line in lines)

    @staticmethod
    def _take_comments(lines: list[str]) -> str:
        start = len(lines)
        while start and lines[start - 1].strip()[:1] in ("", "#"):
            start -= 1
        if start == 0:  # the file's own heading
            return ""
        start = next((index for index in range(start, len(lines)) if not lines[index].strip()), start)
        taken, lines[start:] = lines[start:], []
        return "".join(f"{line}\n" for line in taken)

    def restore(self, text: str) -> str:
        result = ""
        for line in text.removesuffix("\n").split("\n"):
            header, pinned, number = line.partition(self._token)
            if pinned and (above := self._above[int(number)]):
                result = result.rstrip("\n") + "\n" + above
            result += header + "\n"
        return (result.rstrip("\n") + "\n" + self._end).lstrip("\n")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder is locked, because the file is replaced, and a lock file would litter a project."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write(file: Path, text: str) -> None:
    old = file.read_bytes() if file.exists() else b""
    if file.exists() and not os.access(file, os.W_OK):
        raise InputError(f"{file} is read-only; make it writable")
    bom = next((bom for bom in _ENCODINGS if old.startswith(bom)), b"")
    encoding = _ENCODINGS.get(bom, "utf-8")
    endings = re.findall(r"\r\n|\r|\n", old.decode(encoding))
    ending = max(("\n", "\r\n", "\r"), key=endings.count)
    new = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        with new.open("xb") as output:
            if file.exists():
                shutil.copymode(file, new)
                with contextlib.suppress(OSError):
                    os.chown(new, -1, file.stat().st_gid)
                    os.chown(new, file.stat().st_uid, -1)
            output.write(bom + text.replace("\n", ending).encode(encoding))
            output.flush()
            os.fsync(output.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)
