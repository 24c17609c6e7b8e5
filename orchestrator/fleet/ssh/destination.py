"""`[user@]host[:port]`."""

import ipaddress
import re
from dataclasses import dataclass

from orchestrator.errors import InputError

# A ProxyCommand puts these names into a shell command, so they hold nothing that a shell acts on.
_FORM = re.compile(
    r"(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?:\[(?P<address>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|(?P<name>\w[\w.+-]*))"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
_MAX_LENGTH = 320


@dataclass(frozen=True)
class Destination:
    host: str
    user: str | None = None
    port: int | None = None


def parse_destination(text: str) -> Destination:
    found = _FORM.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not found or (found["address"] and not _is_ipv6(found["address"])):
        raise InputError(
            f"{text[:80]!r} is not an SSH destination; write [user@]host[:port] or an alias from "
            "~/.ssh/config, with an IPv6 address in [brackets]"
        )
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 1 <= port <= 65535:
        raise InputError(f"{text!r} has the port {port}; use one from 1 to 65535")
    return Destination(found["address"] or found["name"], found["user"], port)


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
