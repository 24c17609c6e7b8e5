"""A worker's accept loop: offer the device, serve one lease in a child, end that child, offer it again.

The stock server stops for good when a session crashes, and never notices that a busy session's client died.
"""

import contextlib
import logging
import math
import socket
import time

from orch_worker import probe, session
from orch_worker.child import Child, ChildError, Link
from orch_worker.forker import Forker
from orch_worker.handshake import Caller, Door
from orch_worker.listing import Listing
from orch_worker.spec import WorkerSpec

log = logging.getLogger(__name__)

_TICK_S = 0.25
# Our controller's calls follow one another closely, so a longer silence means that it or its link is gone.
_SILENCE_S = 60.0


def run(_: Link, spec: WorkerSpec) -> None:
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {spec.device}: %(message)s", force=True)
    sessions = Forker.inherit()  # first, while this process has one thread
    info = probe.worker_info(spec.cores, spec.threads)
    door = Door("127.0.0.1", 0)
    listing = Listing(spec, info, door.port)
    log.info("serving %s on port %d", info.id, door.port)
    while sessions.alive():
        listing.update("free")
        caller = door.next_caller(_TICK_S)
        if caller is None:
            continue
        if not listing.claim(caller.match_key):
            caller.refuse()
            continue
        with caller.socket:
            try:
                caller.welcome(spec.device)
                with sessions.start(
                    f"{session.__name__}:serve", spec, info, fds=[caller.socket.fileno()]
                ) as child:
                    log.info("lease ended: %s", _watch(child, caller, door, listing))
            except Exception as error:  # whatever became of this lease, the next one deserves a worker
                log.warning("lease failed: %s", error)
            with contextlib.suppress(OSError):
                caller.socket.shutdown(socket.SHUT_RDWR)


def _watch(child: Child, caller: Caller, door: Door, listing: Listing) -> str:
    """Follow a lease until it must end, and say why it must."""
    state, holder, deadline = "waiting", None, math.inf
    while not child.done:
        listing.update(state, holder)
        try:
            events = child.events(_TICK_S)
        except ChildError as error:
            return str(error)
        for kind, value in events:
            if kind == "locked":
                state, deadline = "busy", time.monotonic() + (caller.timeout_s or math.inf)
            elif kind == "holder":
                holder = value
                log.info("leased to %s", holder)
            else:
                deadline = time.monotonic() + value + _SILENCE_S
        if caller.has_gone():
            return "the client left"
        if time.monotonic() > deadline:
            return "its deadline passed"
        if other := door.next_caller(0):
            other.refuse()
    return "the client left"
