"""The gate's findings in words, and for a terminal."""

from rich.console import Group, RenderableType

from orchestrator import text
from orchestrator.history.gate import Gate, GateCell
from orchestrator.history.pairing import median_ms, rankable
from orchestrator.report import labels
from orchestrator.report.terminal.layout import Fields, Grid, Line
from orchestrator.report.terminal.tables import cautions
from orchestrator.values import Run

NUMBERS = ("baseline ms", "job ms")


def gate_summary(gate: Gate) -> RenderableType:
    parts: list[RenderableType] = [
        Grid(rows(gate), right=NUMBERS),
        *cautions([cell.pair for cell in gate.cells if cell.pair]),
        *(Line(remark) for remark in remarks(gate)),
    ]
    if changes := what_differs(gate):
        parts += [Line(), Line("What differs, from the baseline to the job"), Fields(changes)]
    return Group(*parts, Line(), Line(headline(gate), bold=True))


def headline(gate: Gate) -> str:
    compared = sum(cell.compared for cell in gate.cells)
    against, limit = f"{gate.job} against {gate.baseline}", f"{gate.threshold * 100:g}%"
    if gate.status == "regression":
        found = f"{gate.count('regression')} of {_cells(compared)} slower by more than {limit}"
        opening = "Regression"
    elif compared:
        found = f"no regression beyond {limit} found in {_cells(compared)}"
        opening = "Incomplete" if gate.count("missing") else "Undecided" if gate.undecided else "Passed"
    else:
        opening, found = "Incomplete", "nothing could be compared"
    counts = {"undecided": gate.undecided, "missing": gate.count("missing"), "skipped": gate.count("skipped")}
    others = [f"{count} {kind}" for kind, count in counts.items() if count]
    return f"{opening}: {against}: {', '.join([found, *others])}."


def names(gate: Gate) -> list[str]:
    return labels.cell_labels([cell.subject for cell in gate.cells])


def rows(gate: Gate) -> list[dict[str, str]]:
    return [
        {
            "cell": name,
            "baseline ms": _time(cell.baseline),
            "job ms": _time(cell.run),
            "ratio": text.ratio(cell.pair.comparison) if cell.pair else "-",
            **(labels.parts(cell.pair) if any(each.pair and each.pair.parts for each in gate.cells) else {}),
            "result": "undecided" if cell.undecided else cell.result,
        }
        for name, cell in zip(names(gate), gate.cells, strict=True)
    ]


def remarks(gate: Gate) -> list[str]:
    """Why cells have no clear result, or no ratio."""
    return [
        f"{name}: {explanation(cell)}"
        for name, cell in zip(names(gate), gate.cells, strict=True)
        if cell.undecided or cell.pair is None
    ]


def explanation(cell: GateCell) -> str:
    if cell.pair is None:
        return cell.reason or ""
    a, b = cell.pair.a, cell.pair.b
    found = f"{_time(a)} -> {_time(b)} ms, {text.ratio(cell.pair.comparison)}"
    if cell.pair.parts:
        found += f" ({labels.parts_text(cell.pair)})"
    if cell.undecided:
        how = (
            "with this --threshold and a longer --max-time"
            if cell.pair.interleaved
            else "--against the baseline"
        )
        return f"{found} could be on either side of the threshold; submit it {how}"
    return f"{found}, run {b.id} against run {a.id}"


def what_differs(gate: Gate) -> dict[str, str]:
    named = zip(names(gate), gate.cells, strict=True)
    return labels.changed_in([(name, cell.pair.differences) for name, cell in named if cell.pair])


def _time(run: Run | None) -> str:
    return text.number(median_ms(run)) if run and rankable(run) else "-"


def _cells(count: int) -> str:
    return f"{count} cell{'' if count == 1 else 's'}"
