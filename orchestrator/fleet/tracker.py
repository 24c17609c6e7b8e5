"""TVM's RPC tracker, run in a forker's child."""

import asyncio
import secrets
import socket

from tvm.rpc.tracker import TrackerServerHandler

from orch_worker.child import Link


def serve(link: Link) -> None:
    """Serve on the listening socket that was passed. TVM's `Tracker` class would listen on every address."""
    listener = socket.socket(fileno=link.fds[0])
    # The tracker writes each reply in two parts, which Nagle's algorithm would hold apart for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    asyncio.set_event_loop(asyncio.new_event_loop())
    TrackerServerHandler(listener, stop_key=secrets.token_hex(16)).run()
