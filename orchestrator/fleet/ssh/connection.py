"""One logged-in SSH connection: commands, and forwards in both directions."""

import contextlib
import ipaddress
import secrets
import socket
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from orch_worker.tracker_client import receive
from orchestrator.fleet.ssh import wire
from orchestrator.fleet.ssh.errors import ForwardingError, SshError
from orchestrator.fleet.ssh.forward import CHUNK_BYTES, discard, pump, send_all
from orchestrator.fleet.ssh.shell import command_line

Channel: TypeAlias = Any  # a paramiko.Channel

MAX_OUTPUT_BYTES = 16 << 20
_OPEN_TIMEOUT_S = 60
_ENDING_S = 1
_PROHIBITED = 1
_LISTENERS = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; [ -e /proc/net/tcp ] || netstat -an"


@dataclass(frozen=True)
class Completed:
    status: int
    stdout: bytes
    stderr: bytes


class Connection:
    """A logged-in SSH connection, which threads may share. Closing it closes all that runs through it."""

    def __init__(
        self, name: str, transports: Sequence[Any], wires: Sequence[wire.Wire], release: Callable[[], None]
    ) -> None:
        self.name = name
        self._transports, self._transport, self._release = transports, transports[-1], release
        self._requests = threading.Lock()  # paramiko can wait for only one global request
        self._closing = threading.Lock()
        self._remote_ports: dict[int, tuple[tuple[str, int], bytes]] = {}
        wire.start(wire.watch, wires[0], wires[-1], lambda: self.alive, self.close)
        wire.start(wire.keep_alive, self._transport, wires[-1], self._requests)
        if not wires[-1].acknowledges:
            wire.start(wire.acknowledge, self._transport, wires[-1])

    @property
    def alive(self) -> bool:
        return all(transport.is_active() for transport in self._transports)

    def _has_ended(self, error: Exception | None = None) -> bool:
        return _has_ended(self._transport, error) or not self.alive

    def close(self) -> None:
        with self._closing:
            self._release()
            for transport in self._transports:
                transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spawn(self, command: str) -> Channel:
        """Hand `command` to the login shell, whose start-up files may print before it does."""
        from paramiko import SSHException

        try:
            channel = self._transport.open_session(timeout=_OPEN_TIMEOUT_S)
            channel.exec_command(command)
        except (SSHException, OSError, EOFError) as error:
            if self._has_ended(error):
                raise _lost(self.name) from error
            raise SshError(f"{self.name} refused a command; check MaxSessions in its sshd_config") from error
        return channel

    def run(
        self, argv: Sequence[str], *, stdin: bytes | Iterable[bytes] = b"", timeout_s: float = 60
    ) -> Completed:
        """Run `argv` to its end. The output is the command's alone, without the login shell's."""
        mark = secrets.token_hex(8)
        script = f'echo {mark}; echo {mark} >&2; exec "$@"'
        channel = self.spawn(command_line(["/bin/sh", "-c", script, "sh", *argv]))
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            discard(channel)

        timer = threading.Timer(timeout_s, expire)
        timer.daemon = True
        timer.start()
        try:
            outputs = [_collect(channel.recv), _collect(channel.recv_stderr)]
            _feed(channel, [stdin] if isinstance(stdin, bytes) else stdin)
            status = channel.recv_exit_status()
            stdout, stderr = (output.result().split(f"{mark}\n".encode(), 1)[-1] for output in outputs)
        finally:
            timer.cancel()
            discard(channel)
        if status == -1 and expired.is_set():
            raise SshError(f"a command on {self.name} took over {timeout_s:g} s; check the host's load")
        if status == -1 and self._has_ended():
            raise _lost(self.name)
        return Completed(status, stdout, stderr)

    def open(self, host: str, port: int) -> Channel:
        """A stream to `host` and `port`, as the far end sees them."""
        return open_channel(self._transport, self.name, host, port, _OPEN_TIMEOUT_S)

    def listen_remote(self, to: tuple[str, int], secret: str = "") -> int:
        """A free loopback port on the host that leads to `to` here, for as long as the connection lasts.

        sshd does not say which of the host's accounts has connected, so each must first send `secret`.
        """
        from paramiko import SSHException

        try:
            with self._requests:
                port: int = self._transport.request_port_forward("127.0.0.1", 0, self._incoming)
        except (SSHException, OSError, EOFError) as error:
            if self._has_ended(error):
                raise _lost(self.name) from error
            raise _forbidden(self.name, "PermitListen") from error
        if is_public(self.run(["/bin/sh", "-c", _LISTENERS]).stdout.decode(errors="replace"), port):
            with self._requests:  # paramiko's cancel_port_forward would drop the handler of every port
                self._transport.global_request("cancel-tcpip-forward", ("127.0.0.1", port))
            raise ForwardingError(
                f"{self.name} would open a forwarded port to its whole network; "
                "set GatewayPorts to no or clientspecified in its sshd_config"
            )
        self._remote_ports[port] = to, secret.encode()
        return port

    def _incoming(self, channel: Channel, _origin: object, listener: tuple[str, int]) -> None:
        wire.start(self._deliver, channel, listener[1])

    def _deliver(self, channel: Channel, port: int) -> None:
        try:
            to, secret = self._remote_ports[port]
            channel.settimeout(wire.SILENCE_S)
            if not secrets.compare_digest(receive(channel, len(secret)), secret):
                raise ConnectionRefusedError
            channel.settimeout(None)
            sock = socket.create_connection(to, wire.SILENCE_S)
        except (OSError, KeyError):
            discard(channel)
        else:
            pump(sock, channel)


def open_channel(transport: Any, name: str, host: str, port: int, timeout_s: float) -> Channel:
    from paramiko import SSHException

    try:
        return transport.open_channel("direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=timeout_s)
    except (SSHException, OSError, EOFError) as error:
        if _has_ended(transport, error):
            raise _lost(name) from error
        if getattr(error, "code", None) == _PROHIBITED:
            raise _forbidden(name, "PermitOpen") from error
        raise SshError(f"{name} cannot reach {host} port {port}; check that its server runs") from error


def is_public(table: str, port: int) -> bool:
    """Whether `port` listens outside loopback, by Linux's /proc/net/tcp or by BSD's netstat."""
    for words in map(str.split, table.splitlines()):
        if len(words) > 3 and words[3] == "0A" and words[1].endswith(f":{port:04X}"):
            packed = bytes.fromhex(words[1].split(":")[0])
            swapped = b"".join(group[::-1] for (group,) in struct.iter_unpack("4s", packed))
            if not ipaddress.ip_address(swapped).is_loopback:
                return True
        elif words[-1:] == ["LISTEN"] and f"*.{port}" in words:
            return True
    return False


def _feed(channel: Channel, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        try:
            send_all(channel, chunk)
        except (OSError, EOFError):  # the command has ended, and its status tells why
            return
    with contextlib.suppress(OSError, EOFError):
        channel.shutdown_write()


def _collect(recv: Callable[[int], bytes]) -> Future[bytes]:
    result: Future[bytes] = Future()

    def read() -> None:
        kept = bytearray()
        with contextlib.suppress(Exception):
            while data := recv(CHUNK_BYTES):
                kept += data[: MAX_OUTPUT_BYTES - len(kept)]
        result.set_result(bytes(kept))

    wire.start(read)
    return result


def _has_ended(transport: Any, error: Exception | None) -> bool:
    """Whether a request failed because the connection ended. paramiko fails it before it says so."""
    if not hasattr(error, "code"):  # a refusal by the server has one
        transport.join(_ENDING_S)
    return not transport.is_active()


def _lost(name: str) -> SshError:
    return SshError(f"the SSH connection to {name} was lost; check the host and the network")


def _forbidden(name: str, narrower: str) -> ForwardingError:
    return ForwardingError(
        f"{name} forbids port forwarding; set AllowTcpForwarding yes in its sshd_config, and check "
        f"DisableForwarding, {narrower} and the key's options in authorized_keys"
    )
