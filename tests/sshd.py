"""A real OpenSSH server, and a user's ~/.ssh that can log in to it."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
needs_sshd = pytest.mark.skipif(SSHD is None, reason="needs an OpenSSH server; install openssh-server")


def keygen(path, kind="ed25519", passphrase=""):
    """Make a key pair if there is none, and return its public half as `kind base64`."""
    if not path.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def quoted(value):
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


class Sshd:
    """`options` are lines of sshd_config, which win over the defaults. `home` names the HOME folder."""

    def __init__(self, folder, address="127.0.0.1", netns=None, *, options=(), home="home"):
        self.folder, self.address, self.netns = Path(folder).absolute(), address, netns
        self.home = self.folder / home
        self.home.mkdir(parents=True, exist_ok=True)
        self.user = getpass.getuser()
        self.host_key = keygen(self.folder / "host_key")
        self.log = self.folder / "sshd.log"
        self.options = list(options)
        self._authorized = self.folder / "authorized_keys"
        self._authorized.touch()
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def authorize(self, public_key):
        with self._authorized.open("a") as file:
            file.write(public_key + "\n")

    def start(self):
        if self._process is not None:
            return
        if os.geteuid() == 0:
            with contextlib.suppress(OSError):
                Path("/run/sshd").mkdir(exist_ok=True)  # as root, sshd insists on it
        config = self.folder / "sshd_config"
        lines = [
            *self.options,
            f"Port {self.port}",
            f"ListenAddress {self.address}",
            f"HostKey {quoted(self.folder / 'host_key')}",
            f"AuthorizedKeysFile {quoted(self._authorized)}",
            f"SetEnv {quoted(f'HOME={self.home}')}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "MaxStartups 200",
            "Subsystem sftp internal-sftp",
        ]
        config.write_text("\n".join(lines) + "\n")
        inside = ["ip", "netns", "exec", self.netns] if self.netns else []
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*inside, SSHD, "-D", "-e", "-f", config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + 20
        while b"Server listening" not in self.log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"sshd did not start: {self.log.read_text()}")
            time.sleep(0.01)

    def processes(self):
        """The server's descendants: its sessions, and what they run."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def stop(self):
        """End the server and its sessions. Their commands are left to notice, as on a real host."""
        if self._process is None:
            return
        if self._process.poll() is None:
            psutil.Process(self._process.pid).suspend()  # so that no session starts meanwhile
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name().startswith("sshd"):
                        process.kill()
            self._process.kill()
        self._process.wait()
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Client:
    """A folder to use as $HOME, with an identity, a config and known hosts."""

    def __init__(self, home):
        self.home = Path(home).absolute()
        self.folder = self.home / ".ssh"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.identity = self.folder / "id_ed25519"
        self.config = self.folder / "config"
        self.known_hosts = self.folder / "known_hosts"
        self.public_key = keygen(self.identity)
        self.config.touch()

    def add(self, alias, server, jump=None, known=True):
        """Make `alias` reach `server`, through the alias `jump` if given. `ssh -F config` works too."""
        server.authorize(self.public_key)
        lines = [
            f"HostName {server.address}",
            f"Port {server.port}",
            f"User {server.user}",
            f"IdentityFile {quoted(self.identity)}",
            "IdentitiesOnly yes",
            "IdentityAgent none",
            f"UserKnownHostsFile {quoted(self.known_hosts)}",
            *([f"ProxyJump {jump}"] if jump else []),
        ]
        with self.config.open("a") as file:
            file.write(f"Host {alias}\n" + "".join(f"  {line}\n" for line in lines))
        if known:
            with self.known_hosts.open("a") as file:
                file.write(f"[{server.address}]:{server.port} {server.host_key}\n")
        return alias
