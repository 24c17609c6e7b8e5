"""Sets of runs against each other, a matrix of devices, and the best batch sizes."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from orchestrator import text
from orchestrator.history.batches import PERCENTILES, BestBatch, Limit
from orchestrator.history.matching import Matching
from orchestrator.history.pairing import median_ms, rankable, untimed
from orchestrator.history.standings import Column, Matrix, Standings
from orchestrator.report import labels
from orchestrator.report.terminal.layout import Fields, Grid, Line, bar
from orchestrator.report.terminal.tables import BAR_WIDTH, cautions, rankings_summary
from orchestrator.values import Run


def matching_summary(matching: Matching) -> RenderableType:
    pairs = matching.pairs
    names = labels.cell_labels([*(pair.b for pair in pairs), *matching.only_a, *matching.only_b])
    largest = max(pair.comparison.ratio for pair in pairs)
    rows = [
        {
            "cell": name,
            "runs": f"{pair.a.id}, {pair.b.id}",
            "A ms": text.number(median_ms(pair.a)),
            "B ms": text.number(median_ms(pair.b)),
            "B over A": text.ratio(pair.comparison),
            "verdict": pair.comparison.verdict,
            **labels.parts(pair),
            "": bar(pair.comparison.ratio, largest, BAR_WIDTH) if len(pairs) > 1 else "",
        }
        for name, pair in zip(names, pairs, strict=False)
    ]
    parts: list[RenderableType] = [
        Line(f"A is {matching.label_a}, and B is {matching.label_b}.", bold=True),
        Grid(rows, right=("A ms", "B ms"), optional=("runs",), picture=""),
        *map(Line, labels.allowed(run for pair in pairs for run in (pair.a, pair.b))),
        *cautions(pairs),
    ]
    if len(pairs) > 1:
        mean = f"{text.ratio(matching.overall)}, {matching.overall.verdict}"
        parts += [Line(), Line(f"Geometric mean of {len(pairs)} cells: {mean}.", bold=True)]
    alone = [*(("A", run) for run in matching.only_a), *(("B", run) for run in matching.only_b)]
    if alone:
        parts += [Line(), Line("Not compared")]
    for name, (side, run) in zip(names[len(pairs) :], alone, strict=True):
        why = "has no counterpart" if rankable(run) else untimed(run)
        parts.append(Line(f"  {name}: run {run.id} of {side} {why}"))
    changes = labels.changed_in([(name, pair.differences) for name, pair in zip(names, pairs, strict=False)])
    heading = "What differs, from A to B" if changes else "Nothing that orch records differs between them."
    return Group(*parts, Line(), Line(heading), Fields(changes))


def standings_summary(standings: Standings) -> RenderableType:
    """The standings as tables: one model is ranked in full, and several are left to the matrix."""
    matrix, parts = standings.matrix, []
    tabular = len(matrix.rows) > 1 and len(matrix.columns) > 1
    if tabular and len({run.cell.workload.model.name for run in matrix.rows}) > 1:
        allowed = labels.allowed(run for column in matrix.columns for run in column.runs if run)
        parts.append(Group(*_matrix(matrix), *map(Line, allowed), *_unranked(standings)))
    else:
        parts.append(Group(rankings_summary(standings.rankings, dated=True)))
        parts += [Group(*_matrix(matrix))] if tabular else []
    choices = [each for group in standings.choices for each in group]
    if standings.limit.max_latency_ms or any(c.batches[1:] or c.per_watt or c.per_price for c in choices):
        parts.append(Group(*_best(standings.choices, standings.limit)))
    return Group(*[each for part in parts for each in (Line(), part)][1:])


def _matrix(matrix: Matrix) -> Iterator[RenderableType]:
    columns = {labels.place_label(_first(column)): column for column in matrix.columns}
    reference = next(iter(columns))
    rows = [
        {" ": name, **{heading: _entry(column, row) for heading, column in columns.items()}}
        for row, name in enumerate(labels.workload_labels(matrix.rows))
    ]
    means = {heading: column.mean for heading, column in columns.items() if column.mean}
    if means:
        cells = {
            heading: text.times(means[heading].ratio) if heading in means else "-" for heading in columns
        }
        rows.append({" ": "geometric mean", **cells, reference: text.times(1)})
    yield Line(f"Median ms, and latency relative to {reference}", bold=True)
    yield Grid(rows, right=columns)
    for heading, mean in means.items():
        count = sum(pair is not None for pair in columns[heading].pairs)
        over = f"{count} workload{'s' if count > 1 else ''}"
        yield Line(f"{heading} against {reference}, over {over}: {text.ratio(mean)}, {mean.verdict}.")
    yield from cautions([pair for column in matrix.columns for pair in column.pairs if pair])


def _first(column: Column) -> Run:
    return next(run for run in column.runs if run)


def _entry(column: Column, row: int) -> str:
    run, pair = column.runs[row], column.pairs[row]
    if run is None:
        return "-"
    return text.number(median_ms(run)) + (f" {text.times(pair.comparison.ratio)}" if pair else "")


def _unranked(standings: Standings) -> Iterator[RenderableType]:
    runs = [run for ranking in standings.rankings for run in ranking.unranked]
    for name, run in zip(labels.cell_labels(runs), runs, strict=True):
        yield Line(f"{name}: its newest run, {run.id}, {untimed(run)}.")


def _best(groups: Sequence[Sequence[BestBatch]], limit: Limit) -> Iterator[RenderableType]:
    tail = PERCENTILES[limit.percentile]
    within = f", with {tail} latency within {limit.max_latency_ms:g} ms" if limit.max_latency_ms else ""
    names = labels.workload_labels([group[0].run for group in groups], batch=False)
    rows, misses = [], []
    for name, group in zip(names, groups, strict=True):
        for each in group:
            where, batch = labels.place_label(each.run), each.run.cell.workload.batch
            ms = text.number(each.latency_ms) if limit.is_known(each.run) else "unknown"
            figures = {"items/s": each.per_s, "per watt": each.per_watt, "per price": each.per_price}
            rows.append(
                {
                    "model": name,
                    "device": where,
                    "batch": str(batch) if each.fits else "none",
                    "run": str(each.run.id) if each.fits else "",
                    f"{tail} ms": ms if each.fits else "",
                    **{key: text.number(x) if x and each.fits else "" for key, x in figures.items()},
                    "": bar(each.per_s, group[0].per_s, BAR_WIDTH) if each.fits and group[1:] else "",
                }
            )
            if not each.fits:
                closest = f"{text.number(each.latency_ms)} ms, at batch {batch} (run {each.run.id})"
                misses.append(Line(f"{name} on {where} comes no closer than {closest}."))
    yield Line(f"The batch with the most throughput{within}", bold=True)
    numbers = ("batch", "run", f"{tail} ms", "items/s", "per watt", "per price")
    yield Grid(rows, right=numbers, optional=("run",), picture="")
    yield from misses
