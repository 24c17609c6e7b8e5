import socket
import threading

import pytest

from tests.sshd import Client, Sshd


@pytest.fixture
def client(tmp_path, monkeypatch):
    client = Client(tmp_path / "my home")
    monkeypatch.setenv("HOME", str(client.home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return client


@pytest.fixture
def server(tmp_path):
    with Sshd(tmp_path / "server") as server:
        yield server


@pytest.fixture
def echo():
    """The address of a server that returns what it gets, and says `bye` after EOF."""

    def serve(sock):
        with sock:
            try:
                while data := sock.recv(1 << 16):
                    sock.sendall(data)
                sock.sendall(b"bye")
            except OSError:
                return

    def accept():
        try:
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
        except OSError:
            return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()
