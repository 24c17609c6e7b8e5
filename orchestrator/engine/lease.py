"""Getting a lease from the tracker, and following the process that uses it."""

import contextlib
import math
import shlex
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from orch_worker.host.child import ChildDiedError, ChildError
from orch_worker.protocol import OUR_WORKER, FaultError
from orch_worker.server.handshake import dial
from orch_worker.tracker_client import NotAdmittedError, TrackerClient
from orchestrator.engine.processes import Processes, StoppedError
from orchestrator.fleet import directory
from orchestrator.fleet.fleet import Device
from orchestrator.home import log_file, user
from orchestrator.measure.values import WORKER_FAULTS, Grant, Leased, LinkError, Step
from orchestrator.request import QUEUE_TIMEOUT_S

MAX_RUNS_PER_LEASE = 8
_TICK_S = 0.25
_LOOK_EVERY_S = 1.0
_ABSENCE_S = 30.0  # how long a device that was there may be gone before its runs fail
_SLACK_S = 10.0  # beyond the limit that a step announces
_UNANNOUNCED_S = 120.0


class LeaseLostError(Exception):
    """The worker or the way to it failed. The runs are not to blame, and may be tried again."""

    def __init__(self, message: str, code: str = "unreachable") -> None:
        super().__init__(message)
        self.code = code


class OverdueError(Exception):
    """A step went past its limit on a stock server, which enforces none itself."""

    def __init__(self, step: Step) -> None:
        self.step = step


@dataclass(frozen=True)
class Ticket:
    """Who wants a lease, and on what terms."""

    purpose: str  # shown after the user's name to others who wait
    priority: int = 0
    timeout_s: float = QUEUE_TIMEOUT_S  # for each wait in the queue
    deadline: float = math.inf  # for all of them, on the monotonic clock

    @property
    def holder(self) -> str:
        return f"{user()}@{socket.gethostname()} {self.purpose}"


class Lease:
    """Tries at a lease on a device."""

    def __init__(self, device: Device, ticket: Ticket, processes: Processes, only: str | None) -> None:
        """Prepare a lease. `only` is the address, on the tracker, of the one worker that will do."""
        self._device, self._ticket, self._processes, self._only = device, ticket, processes, only
        self._holder, self._drained = ticket.holder, False
        self._unfit: dict[str, FaultError] = {}  # by address: workers that another try would not cure

    def run(self, entry: Callable[..., Any], args: tuple[Any, ...], on_event: Callable[[Any], None]) -> Any:
        """Call `entry(link, grant, holder, *args)` in a child. A str event says what the wait is for."""
        parent = self._processes.parent("rpc")
        parent.wait_ready()  # a grant is only good for a few seconds
        self._check_patience(self._ticket.deadline)
        give_up = min(time.monotonic() + self._ticket.timeout_s, self._ticket.deadline)
        grant = self._wait_for_grant(give_up, on_event)
        with self._blamed(grant):
            child = parent.start(entry, grant, self._holder, *args)
        with child:
            step, deadline, explained = None, math.inf, False
            while not child.done:
                with self._blamed(grant):
                    events = child.events(_TICK_S)
                for event in events:
                    if isinstance(event, Leased | Step):
                        give_up = math.inf
                        step = event if isinstance(event, Step) else None
                        deadline = time.monotonic() + (step.limit_s + _SLACK_S if step else _UNANNOUNCED_S)
                    on_event(event)
                if give_up != math.inf:
                    if not (events or explained):
                        on_event(describe_silence(grant))
                    explained |= bool(events)
                    self._check_patience(give_up)
                if time.monotonic() > deadline and not (events or child.done):  # we may have been suspended
                    if step and not step.worker_enforces:
                        raise OverdueError(step)
                    raise LeaseLostError("the worker stopped answering")
            return child.value

    def has_no_fit_worker(self) -> bool:
        """Whether every worker that serves the device is known to have a bad disk."""
        try:
            workers = directory.read(self._device.route.tracker)[self._device.name].workers
        except OSError:
            return False
        return all(each.address in self._unfit for each in workers if each.state != "drained")

    @contextlib.contextmanager
    def _blamed(self, grant: Grant) -> Iterator[None]:
        """Tell apart the faults of the model, of the worker, of the link, and of this machine."""
        try:
            yield
        except FaultError as fault:
            if fault.code not in WORKER_FAULTS:
                raise
            if fault.code == "worker_disk":
                self._unfit[grant.address] = fault
            raise LeaseLostError(fault.message, fault.code) from fault
        except (LinkError, ChildError, OSError) as error:
            if self._processes.stopping.is_set():
                raise StoppedError from None
            if isinstance(error, LinkError | ChildDiedError):  # TVM's client may abort on a broken link
                raise LeaseLostError(str(error)) from error
            message = f"the lease failed on this machine ({error}); see {log_file()}"
            raise FaultError("controller", message) from error

    def _wait_for_grant(self, give_up: float, on_wait: Callable[[str], None]) -> Grant:
        name, route, last_seen = self._device.name, self._device.route, time.monotonic()
        while True:
            try:
                with TrackerClient(route.tracker) as tracker:
                    tracker.request(name, self._holder, self._ticket.priority)
                    while not (granted := tracker.grant(_LOOK_EVERY_S)):
                        entry = directory.read(route.tracker)[name]
                        last_seen = time.monotonic() if entry.workers else last_seen
                        self._drained = {worker.state for worker in entry.workers} == {"drained"}
                        on_wait(describe_wait(entry, self._holder))
                        self._check_patience(give_up, last_seen)
                self._drained = False
                host, port, match_key = granted
                grant = Grant(*route.reach((host, port)), match_key, f"{host}:{port}")
                if self._only in (None, grant.address) and grant.address not in self._unfit:
                    return grant
                dial((grant.host, grant.port), match_key).close()  # so that it is offered again at once
                if grant.address in self._unfit and self.has_no_fit_worker():
                    raise self._unfit[grant.address]
                last_seen = time.monotonic()
            except NotAdmittedError as error:
                raise FaultError("unreachable", str(error)) from error
            except OSError:
                on_wait("the tracker does not answer")
            self._processes.stopping.wait(_TICK_S)
            self._check_patience(give_up, last_seen)

    def _check_patience(self, give_up: float, last_seen: float = math.inf) -> None:
        if self._processes.stopping.is_set():
            raise StoppedError
        name = self._device.name
        if time.monotonic() - last_seen > _ABSENCE_S:
            raise FaultError(
                "unreachable", f'"{name}" has had no worker for {_ABSENCE_S:g} s; see: orch doctor'
            )
        if time.monotonic() > give_up:
            limit, fix = self._ticket.timeout_s, "raise --queue-timeout"
            if self._drained:
                fix = f"its workers are drained, so on the hub run: orch workers up {shlex.quote(name)}"
            raise FaultError("queue_timeout", f'"{name}" was not free within {limit:g} s; {fix}')


def describe_silence(grant: Grant) -> str:
    """Why a worker that was granted may not have answered yet. Only ours wait for host locks."""
    if OUR_WORKER in grant.match_key:
        return "other work holds the worker's cores"
    return "the stock server is opening a session"


def describe_wait(entry: directory.DeviceListing, holder: str) -> str:
    if not entry.workers:
        return "no worker is up"
    place = f"{entry.queued} waiting"
    if holder in entry.queue:
        place = f"position {entry.queue.index(holder) + 1} of {len(entry.queue)}"
    if all(worker.state == "drained" for worker in entry.workers):
        return f"{place}, and every worker is drained"
    holders = sorted({worker.holder for worker in entry.workers if worker.holder})
    return place + (f", in use by {', '.join(holders)}" if holders else "")
