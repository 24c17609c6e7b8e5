"""`orch recommend`: reads the history, and measures what it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator import text
from orchestrator.errors import NoAnswerError, suggestion
from orchestrator.history import refs
from orchestrator.history.batches import item_of
from orchestrator.history.facts import DISTURBANCES, is_cold, is_emulated
from orchestrator.history.pairing import own_warnings
from orchestrator.history.prices import prices
from orchestrator.history.serving import HOURLY, PURCHASE, Advice, Demand, advise
from orchestrator.home import Place
from orchestrator.request import ALL, Request
from orchestrator.values import Cell, Run, RunWarning, fleet_name, is_missing

Submit = Callable[[Request], object]


def recommend(
    request: Request, demand: Demand, config: Place, db: Place, submit: Submit | None
) -> tuple[Advice, list[RunWarning]]:
    """Advice on the request's model, within its lists. With `submit`, what is missing is measured first."""
    cells: list[Cell] = []
    if submit or request.shapes or request.inputs or request.pretrained:  # only the model tells their shapes
        from orchestrator.jobs.job import list_cells

        cells = list_cells(replace(request, streams=()).checked(), config, db, skip_unfit=True)
    if submit:
        _measure_back_to_back(request, cells, db, submit)
    runs, warnings = _history(request, cells, db)
    devices, known = {fleet_name(run.cell) for run in runs}, {}
    absent = [name for name in request.devices if name.lower() not in (ALL, *map(str.lower, devices))]
    if not runs or (absent and not submit):
        where = f" on {', '.join(absent)}" if absent else ""
        raise NoAnswerError(
            f"no runs of {request.models[0]}{where} fit these flags; make some with --measure"
        )
    for basis in (HOURLY, PURCHASE):
        known[basis], unknown = prices(devices, config, basis)
        warnings += unknown
    advice, tried = advise(runs, demand, known, request.streams), set[object]()
    while submit and (search := _next_search(advice, cells, tried)):
        cell, streams = search
        tried.add((_key(cell), streams))
        submit(replace(_of_cells(request, [cell]), streams=(streams,), max_latency=demand.max_latency_ms))
        advice = advise(_history(request, cells, db)[0], demand, known, request.streams)
    if len({each.basis for each in advice.options}) > 1:
        message = f"some costs cannot be ranked; give every device a {advice.options[0].basis}"
        warnings.append(RunWarning("no_prices", message))
    warnings += [warning for each in advice.options for warning in own_warnings(each.run)]
    rejected = (warning for each in advice.ruled_out for warning in own_warnings(each.run))
    warnings += [each for each in rejected if each.code in DISTURBANCES]
    return advice, list(dict.fromkeys(warnings))


def _key(cell: Cell) -> tuple[object, ...]:
    return cell.device, cell.runtime, cell.schedule, cell.workload.precision, cell.workload.batch


def _next_search(advice: Advice, cells: Sequence[Cell], tried: set[object]) -> tuple[Cell, int] | None:
    asked = set(map(_key, cells))
    searches = ((each.run.cell, each.streams) for each in advice.unsearched)
    return next(
        (each for each in searches if _key(each[0]) in asked and (_key(each[0]), each[1]) not in tried), None
    )


def _measure_back_to_back(request: Request, cells: Sequence[Cell], db: Place, submit: Submit) -> None:
    """Give each cell a time and a fidelity, by which hopeless ones are known."""

    def settles(run: Run) -> bool:
        workload = run.cell.workload
        # A stored score may be of other samples.
        rescored = request.dataset or (request.calibration and workload.precision != "fp32")
        ended = not (is_missing(run.outcome.status, run.outcome.error_code) or rescored)
        return ended and workload.model == cells[0].workload.model

    oldest_first = _history(request, cells, db)[0][::-1] if cells else []
    newest = {_key(run.cell): run for run in oldest_first if not run.cell.workload.traffic}
    jobs: dict[object, list[Cell]] = {}
    for cell in cells:
        if not ((run := newest.get(_key(cell))) and settles(run)):
            jobs.setdefault((cell.device, cell.workload), []).append(cell)
    for alike in jobs.values():
        submit(_of_cells(request, alike))


def _of_cells(request: Request, cells: Sequence[Cell]) -> Request:
    """The request for one workload on one device."""
    workload = cells[0].workload
    return replace(
        request,
        devices=(fleet_name(cells[0]),),
        runtimes=tuple(cell.runtime for cell in cells),
        precisions=(workload.precision,) if request.precisions else (),
        calibration=request.calibration if workload.precision != "fp32" or request.dataset else None,
        batches=(workload.batch,) if request.batches else (),
        streams=(),
    )


def _history(request: Request, cells: Sequence[Cell], db: Place) -> tuple[list[Run], list[RunWarning]]:
    """The latest runs, newest first, with the graph and shapes of `cells` or else of the newest run."""
    from orchestrator.store import Store

    with Store.open(db, create=bool(cells)) as store:
        name = (
            cells[0].workload.model.name
            if cells
            else refs.model_name(store, request.name or request.models[0])
        )
        if not cells and name not in (known := store.names("model")):
            raise NoAnswerError(f'no runs of a model "{name}"{suggestion(name, known)}; add --measure')
        runs = [run for status in ("ok", "wrong", "failed") for run in store.latest_per_cell(name, status)]
    runs = [run for run in runs if _is_asked(request, run.cell) and not (is_cold(run) or is_emulated(run))]
    runs.sort(key=lambda run: (run.created_at, run.id), reverse=True)
    chosen = [cell.workload for cell in cells or [run.cell for run in runs[:1]]]
    items = set(map(item_of, chosen))
    if len(alike := [run for run in runs if item_of(run.cell.workload) in items]) == len(runs):
        return alike, []
    message = f"{len(runs) - len(alike)} runs were left out, as their graph or shapes are not those of"
    return alike, [RunWarning("different_workloads", f"{message} this one ({text.inputs(chosen[0])})")]


def _is_asked(request: Request, cell: Cell) -> bool:
    lists: list[tuple[Sequence[object], object]] = [
        (request.devices, fleet_name(cell)),
        (request.runtimes, cell.runtime),
        (request.precisions, cell.workload.precision),
        (request.batches, cell.workload.batch),
    ]
    return not cell.workload.tokens and all(
        not given or {ALL, str(its).lower()} & {str(each).lower() for each in given} for given, its in lists
    )
