"""Connecting: once, or again whenever the link has been lost."""

import threading
from collections.abc import Callable
from typing import Self

from orchestrator.fleet.ssh.connection import Connection
from orchestrator.fleet.ssh.destination import parse_destination
from orchestrator.fleet.ssh.errors import SshError
from orchestrator.fleet.ssh.forward import LocalForward

Consent = Callable[[str, str], bool]
"""Given a host and the fingerprint of its unknown key, says whether to trust it from now on."""


def connect(destination: str, *, consent: Consent | None = None, timeout_s: float = 8) -> Connection:
    from orchestrator.fleet.ssh.dial import dial  # paramiko is slow to import

    return dial(destination, consent, timeout_s)


class Tunnel:
    """Local ports that lead to ports behind `destination`, and stay the same across reconnections."""

    def __init__(self, destination: str, consent: Consent | None = None) -> None:
        parse_destination(destination)
        self.destination, self._consent = destination, consent
        self._connection: Connection | None = None
        self._forwards: dict[tuple[str, int], LocalForward] = {}
        self._connecting, self._state = threading.Lock(), threading.Lock()
        self._closed = False

    def connect(self) -> Connection:
        """The live connection, made now if there is none."""
        with self._connecting:
            if not self._closed and not (self._connection and self._connection.alive):
                self._connection = connect(self.destination, consent=self._consent)
            if self._closed or self._connection is None:
                self.close()
                raise self._ended()
            return self._connection

    def forward(self, host: str, port: int) -> tuple[str, int]:
        with self._state:
            if self._closed:
                raise self._ended()
            if (host, port) not in self._forwards:
                self._forwards[host, port] = LocalForward(lambda: self.connect().open(host, port))
            return "127.0.0.1", self._forwards[host, port].port

    def close(self) -> None:
        with self._state:
            self._closed = True
            while self._forwards:
                self._forwards.popitem()[1].close()
            if self._connection:
                self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ended(self) -> SshError:
        return SshError(f"the tunnel to {self.destination} is closed; open a new one")
