"""SSH connections and port forwards. paramiko is imported by the first `connect`, not before."""

from orchestrator.fleet.ssh.connection import Completed, Connection
from orchestrator.fleet.ssh.destination import Destination, parse_destination
from orchestrator.fleet.ssh.errors import (
    AuthenticationError,
    ChangedHostKeyError,
    ForwardingError,
    HostKeyError,
    SshError,
    UnknownHostKeyError,
)
from orchestrator.fleet.ssh.forward import LocalForward
from orchestrator.fleet.ssh.shell import command_line
from orchestrator.fleet.ssh.tunnel import Consent, Tunnel, connect

__all__ = [
    "AuthenticationError",
    "ChangedHostKeyError",
    "Completed",
    "Connection",
    "Consent",
    "Destination",
    "ForwardingError",
    "HostKeyError",
    "LocalForward",
    "SshError",
    "Tunnel",
    "UnknownHostKeyError",
    "command_line",
    "connect",
    "parse_destination",
]
