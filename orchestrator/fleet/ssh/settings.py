"""What ~/.ssh/config says about a destination."""

import getpass
import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import paramiko

from orchestrator.errors import InputError
from orchestrator.fleet.ssh.destination import Destination, parse_destination

MAX_DEPTH = 16
_LINE = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*\S)\s*")
_DEFAULT_IDENTITIES = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_SINGLE = {"hostname", "user", "port", "proxyjump", "identitiesonly", "identityagent", "hostkeyalias"}
_PATHS = {"identityfile", "userknownhostsfile", "globalknownhostsfile"}
_BETWEEN_PATHS = "\0"


@dataclass(frozen=True)
class Hop:
    """One SSH server on the way to a destination."""

    name: str
    host: str
    port: int
    user: str
    known_as: str
    user_known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    hash_known_hosts: bool
    identities: tuple[Path, ...]
    identities_only: bool
    agent: str | None
    proxy_command: str | None


def route(destination: Destination, depth: int = 0) -> list[Hop]:
    """The jump hosts, in order, and then the destination."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"the ProxyJump to {destination.host} goes in a circle; "
            "give the jump host `ProxyJump none` in ~/.ssh/config"
        )
    options = _options(destination)
    hop = _hop(destination, options)
    proxy = next((key for key in options if key in ("proxyjump", "proxycommand")), None)  # the first wins
    if proxy == "proxycommand":
        return [replace(hop, proxy_command=options[proxy])]
    if proxy is None or options[proxy].lower() == "none":
        return [hop]
    first, *others = (parse_destination(jump.removeprefix("ssh://")) for jump in options[proxy].split(","))
    return [*route(first, depth + 1), *(_hop(jump, _options(jump)) for jump in others), hop]


def _hop(destination: Destination, options: dict[str, Any]) -> Hop:
    host, port = options["hostname"], options.get("port", "22")
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 1 <= int(port) <= 65535:
        raise InputError(f"~/.ssh/config gives {destination.host} the port {port!r}; use 1 to 65535")
    user = options.get("user") or getpass.getuser()
    tokens = {"%": "%", "d": str(Path.home()), "h": host, "n": destination.host, "p": port, "r": user}

    def paths(key: str, *default: str) -> tuple[Path, ...]:
        given = options.get(key, default)
        names = given.split(_BETWEEN_PATHS) if isinstance(given, str) else given
        filled = (re.sub("%(.)", lambda m: tokens.get(m[1], m[0]), name) for name in names if name != "none")
        return tuple(Path(name).expanduser() for name in filled)

    return Hop(
        name=destination.host,
        host=host,
        port=int(port),
        user=user,
        known_as=(options.get("hostkeyalias") or (host if int(port) == 22 else f"[{host}]:{port}")).lower(),
        user_known_hosts=paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2"),
        global_known_hosts=paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
        hash_known_hosts=options.get("hashknownhosts", "").lower() == "yes",
        identities=paths("identityfile", *_DEFAULT_IDENTITIES),
        identities_only=options.get("identitiesonly", "").lower() == "yes",
        agent=options.get("identityagent"),
        proxy_command=None,
    )


def _options(destination: Destination) -> dict[str, Any]:
    given = [f"user {destination.user}"] if destination.user else []
    given += [f"port {destination.port}"] if destination.port else []
    file = Path.home() / ".ssh" / "config"
    try:
        return _lookup([*given, *_lines(file, destination.host, 0)], destination.host)
    except (paramiko.SSHException, ValueError, OSError) as error:
        raise InputError(f"cannot use {file} ({error}); correct it there") from error


def _lookup(lines: list[str], host: str) -> dict[str, Any]:
    return dict(paramiko.SSHConfig.from_text("\n".join(lines)).lookup(host))


def _lines(file: Path, host: str, depth: int) -> Iterator[str]:
    """The settings that we use. paramiko knows neither Include, nor comments after a value, nor lists."""
    if depth > MAX_DEPTH:
        raise ValueError(f"Include is nested more than {MAX_DEPTH} deep")
    if not file.is_file():
        return
    block = "host *"
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        if not (found := _LINE.fullmatch(line)):
            continue
        key, value = found[1].lower(), found[2]
        if key == "proxycommand":
            yield f"{key} {value}"
        elif key in ("host", "match"):
            block = f"{key} " + re.sub(r"\s#.*", "", value)
            yield block
        elif key in _SINGLE or key in _PATHS or key == "hashknownhosts":
            yield f'{key} "{_BETWEEN_PATHS.join(shlex.split(value, comments=True))}"'
        elif key == "include" and "applies" in _lookup([block, "applies yes"], host):
            for pattern in shlex.split(value, comments=True):
                for name in sorted(glob.glob(_include_pattern(pattern))):  # noqa: PTH207
                    yield "host *"
                    yield from _lines(Path(name), host, depth + 1)
            yield block


def _include_pattern(pattern: str) -> str:
    home = Path(glob.escape(str(Path.home())))
    return str(home / pattern[2:] if pattern.startswith("~/") else home / ".ssh" / pattern)
