"""What a command builds and measures with: the fleet, the cache, child processes and the database."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, TypeVarTuple, cast

from orch_worker.host.cache import Cache
from orch_worker.host.child import Link
from orch_worker.protocol import FaultError, WorkerInfo
from orch_worker.runtimes import RUNTIMES, torch_coverage
from orchestrator.compiler.records import Hardware, Log, Tuning
from orchestrator.compiler.target import targets
from orchestrator.engine import against, entries, plan
from orchestrator.engine.builder import Builder
from orchestrator.engine.lease import Lease, LeaseLostError, Ticket
from orchestrator.engine.precisions import held_against
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.processes import Processes, together
from orchestrator.engine.schedules import ScheduleSources, read_log
from orchestrator.errors import InputError, NoAnswerError
from orchestrator.fleet import directory
from orchestrator.fleet.directory import Listed
from orchestrator.fleet.fleet import Fleet
from orchestrator.home import Place, home
from orchestrator.measure.compatibility import (
    card_for,
    require_one_kind,
    runs_in,
    target_of,
    usable_runtimes,
)
from orchestrator.measure.values import Grant, Queued
from orchestrator.request import ALL, QUEUE_TIMEOUT_S, Request
from orchestrator.store import Store
from orchestrator.text import listed
from orchestrator.values import Cell, Progress, Reporter, Target, fleet_name, ignore

MAX_ATTEMPTS = 6
_BACK_OFF_S = 0.2  # times the leases lost so far

Args = TypeVarTuple("Args")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ResolvedDevice:
    """A device, with what is known of its workers."""

    name: str
    stated: Target | None  # by the config
    workers: Sequence[WorkerInfo]
    listed: Sequence[Listed] = ()  # on the tracker, where a stock server has no `info`
    capacity: int = 0  # how many workers may serve it
    only: str | None = None  # the address of the one worker that its leases must go to

    @functools.cached_property
    def target(self) -> Target:
        """The device's target. Raises FaultError if it has none, as one that runs only baselines may."""
        return target_of(self.name, self.stated, self.workers)

    def target_at(self, precision: str) -> Target:
        """A probed CPU's target also has its dot products for int8, and the kind of its cores for floats."""
        if self.stated:
            return self.target
        refined = targets.with_dot_products if precision == "int8" else targets.with_cpu_model
        return refined(self.target, (each.hardware for each in self.workers))

    @property
    def maps_weights(self) -> bool:
        """Whether all of its workers take weights apart from a library. Stock servers need them inside."""
        known = [*self.workers, *(each.info for each in self.listed)]
        return bool(known) and all(each and each.revision for each in known)

    @property
    def hardware(self) -> Hardware | None:
        return Hardware.of(self.target, self.workers)


class Session(contextlib.ExitStack):
    """What one command builds and measures with. Threads may share one. Closing it ends all it started.

    Processes start, and the database opens, when they are first used, so that bad input leaves no trace.
    """

    def __init__(
        self,
        config: Place,
        db: Place,
        devices: Sequence[str],
        report: Reporter = ignore,
        *,
        queue_timeout: float = QUEUE_TIMEOUT_S,
        log: Log | None = None,
        offline: bool = False,
    ) -> None:
        """Open a session.

        An `offline` one takes no lease and creates no database, and its devices may be known cards.
        """
        super().__init__()
        self.config, self.db, self.report, self._log, self._offline = config, db, report, log, offline
        with contextlib.ExitStack() as stack:
            self.fleet = stack.enter_context(contextlib.closing(Fleet(config)))
            self._selected = {} if offline else {each.name: each for each in self.fleet.select(devices)}
            self.names = self.fleet.expand(devices)
            self.cache = stack.enter_context(Cache(home() / "cache", self.fleet.config.cache.limit_bytes))
            stack.push(self._blame_damage)
            self._database = stack.enter_context(contextlib.ExitStack())
            self.processes = Processes()
            self.builder = Builder(self.cache, self.processes, report, queue_timeout)
            stack.callback(self.builder.close)
            stack.callback(self.processes.close)  # first, since the builder's threads wait for them
            self.push(stack.pop_all())

    @classmethod
    def open(
        cls, request: Request, config: Place, db: Place, report: Reporter, offline: bool = False
    ) -> Self:
        """A session with a request's devices, queue timeout and tuning log."""
        timeout, log = request.queue_timeout, read_log(request)
        return cls(config, db, request.devices, report, queue_timeout=timeout, log=log, offline=offline)

    def _blame_damage(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """A damaged file can cause any error, so name the damage instead."""
        if isinstance(error, Exception) and (damage := self.cache.damage()):
            raise NoAnswerError(damage) from error

    @functools.cached_property
    def store(self) -> Store:
        return self._database.enter_context(Store.open(self.db, create=not self._offline))

    @functools.cached_property
    def schedules(self) -> ScheduleSources:
        return ScheduleSources(self.store, self._log)

    def tuning(self, device: ResolvedDevice) -> Tuning:
        """What the schedule `auto` draws on for this device, as of now."""
        return self.schedules.tuning(device.target, device.workers)

    def prepare(self, request: Request, targets: int | None = None) -> list[Prepared]:
        """Load a request's models, and make its workloads. Those that it is held against come first.

        The limit on a job's size counts each workload once for each device, or `targets` times.
        """
        new = plan.prepare_workloads(request, targets or len(self.names), self.cache)
        if request.own_precision and not self._can_run(request, new):
            return self.prepare(replace(request, own_precision=False), targets)
        if request.against_runs:
            runs = [self.store.run(id) for id in request.against_runs]
            wanted = plan.matrix(
                replace(request, runtimes=("tvm",)), new, dict.fromkeys(self.names, ("tvm",))
            )
            return against.from_runs(str(request.against), runs, new, wanted, self.cache) + new
        if request.against is None:
            return new
        old = against.from_model(request, new, self.cache)
        return old + [held_against(each, old) for each in new]

    def _can_run(self, request: Request, workloads: Sequence[Prepared]) -> bool:
        """Whether every runtime that the request names can run its int8 workloads on every device."""
        baselines = set(request.runtimes) - {ALL, "tvm"}
        return all(each.workload.precision != "int8" for each in workloads) or all(
            runs_in("int8", runtime, bool(self.card_of(name))) for runtime in baselines for name in self.names
        )

    def matrix(self, request: Request, workloads: Sequence[Prepared], devices: Sequence[str]) -> list[Cell]:
        """A request's cells on these devices."""
        runtimes = {
            name: self._runtimes(name) if ALL in request.runtimes else request.runtimes for name in devices
        }
        cells = plan.matrix(request, workloads, runtimes)
        if ALL not in request.runtimes:
            return cells
        cards = {name: self.card_of(name) for name in devices}
        cells = [
            cell
            for cell in cells
            if runs_in(cell.workload.precision, cell.runtime, bool(cards[fleet_name(cell)]))
        ]
        return self._without_unreadable(cells, workloads, request.runtimes)

    def _without_unreadable(
        self, cells: Sequence[Cell], workloads: Sequence[Prepared], named: Sequence[str]
    ) -> list[Cell]:
        """Leave out the torch baselines that lack a model's operators, unless they are named, and say so."""
        prepared_of = {each.workload: each for each in workloads}
        lacking_in = functools.cache(torch_coverage.lacking_in)
        kept, notes = [], dict[Progress, None]()
        for cell in cells:
            runtime, prepared = cell.runtime, prepared_of[cell.workload]
            asks = runtime.startswith("torch") and runtime not in named and not prepared.is_native_to(runtime)
            if asks and (lacking := lacking_in(prepared.graph_for(runtime).path)):
                why = f"the torch baselines lack {listed(lacking)}, so --runtimes all leaves them out"
                notes[Progress(cell.workload.model.name, "note", why)] = None
            else:
                kept.append(cell)
        for note in notes:
            self.report(note)
        return kept

    def card_of(self, name: str) -> Mapping[str, Any] | None:
        """The facts of a device's GPU, without starting it. Empty for a CPU, and None if nothing tells."""
        stated, workers = self.fleet.describe(name)
        if workers:
            return workers[0].hardware if "gpu" in workers[0].hardware else {}
        return card_for(stated) if stated else None

    def _runtimes(self, name: str) -> list[str]:
        """The runtimes that all of a device's workers have. Until they are up, its config tells."""
        each = [usable_runtimes(worker) for worker in self.fleet.describe(name)[1]]
        if not each and (settings := self.fleet.configured.get(name)):
            each = [["tvm", *map(str.lower, worker.runtimes)] for worker in settings.workers]
        return [runtime for runtime in RUNTIMES if all(runtime in has for has in each or [["tvm"]])]

    def start(self) -> None:
        """Start the workers that serve this session alone, and the hub if a device needs it."""
        self.fleet.start(self.processes.parent("rpc"), list(self._selected.values()))

    def on_each(self, names: Iterable[str], work: Callable[[str], None]) -> None:
        """Start the workers, and do `work` for all these devices at once."""
        _ = self.schedules  # opened by one thread
        self.start()
        together([functools.partial(work, name) for name in names], self.processes)

    def listed(self, name: str) -> Sequence[Listed]:
        """A device's workers on the tracker. Raises FaultError if it is down."""
        if absence := self.fleet.absence(self._selected[name]):
            raise FaultError("unreachable", absence)
        try:
            return directory.read(self._selected[name].route.tracker)[name].workers
        except OSError:  # a lease will wait for the tracker
            return ()

    def resolve(
        self,
        name: str,
        ticket: Ticket | None = None,
        on_event: Callable[[Any], None] = ignore,
        only: Listed | None = None,
    ) -> ResolvedDevice:
        """Look up a device, or `only` one of its workers. Raises FaultError, or offline InputError.

        A stock server tells nothing on the tracker. With a `ticket`, it is leased and asked, if the config's
        target does not do.
        """
        if self._offline:
            try:
                device = ResolvedDevice(name, *self.fleet.describe(name))
                _ = device.target
            except FaultError as fault:
                raise InputError(fault.message) from fault
            return device
        listed, selected = [only] if only else self.listed(name), self._selected[name]
        workers, stated = [each.info for each in listed if each.info], selected.target
        require_one_kind(name, workers)
        device = ResolvedDevice(
            name, stated, workers, listed, selected.workers, only.address if only else None
        )
        if ticket and not workers and (stated is None or targets.needs_probe(stated)):
            return replace(device, workers=[self.lease(device, ticket, on_event, entries.DESCRIBE)])
        return device

    def lease(
        self,
        device: ResolvedDevice,
        ticket: Ticket,
        on_event: Callable[[Any], None],
        entry: Callable[[Link, Grant, str, *Args], Result],
        *args: *Args,
        retry_if: Callable[[], object] = lambda: True,
    ) -> Result:
        """Call one of `entries` with a worker of the device. Raises FaultError and OverdueError.

        If the worker is lost, the call starts again on the next free one, with `args` as they then are. The
        LeaseLostError is raised instead if `retry_if` says no, or if the device is `only` that worker.
        """
        lease = Lease(self._selected[device.name], ticket, self.processes, device.only)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            on_event(Queued())
            try:
                return cast(Result, lease.run(entry, args, on_event))
            except LeaseLostError as error:
                if device.only or not retry_if():
                    raise
                cause = error
            if damage := self.cache.damage():
                raise FaultError("controller", damage)
            if cause.code == "worker_disk" and lease.has_no_fit_worker():
                break
            self.processes.stopping.wait(_BACK_OFF_S * attempt * (attempt < MAX_ATTEMPTS))
        if cause.code != "unreachable":
            raise FaultError(cause.code, str(cause))
        message = f'lost the worker of "{device.name}" {MAX_ATTEMPTS} times ({cause}); see: orch doctor'
        raise FaultError("unreachable", message)
