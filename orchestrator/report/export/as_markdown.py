"""A table for people to read."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from orchestrator import text
from orchestrator.report.labels import known_latency, known_p99, quality
from orchestrator.text import runtime_label
from orchestrator.values import Run, throughput

if TYPE_CHECKING:
    from orchestrator.store.archive import Snapshot

_HEADINGS = (
    "run,when,model,batch,precision,device,runtime,status,median ms,95% interval,p99 ms,items/s,warnings,"
    "tags,outputs,inputs"
)
_RIGHT = ("run", "batch", "median ms", "95% interval", "p99 ms", "items/s")
_INERT = re.compile(r"(?!.*www\.)(?:[^\W_]|[ .,=+/%-]|(?<=[^\W_])_(?=[^\W_]))*", re.IGNORECASE)


def write(snapshot: "Snapshot", out: TextIO) -> int:
    headings, count = _HEADINGS.split(","), 0
    out.write(_line(headings) + _line("--:" if name in _RIGHT else "---" for name in headings))
    for each in snapshot.runs():
        out.write(_line(_cells(each.run)))
        count += 1
    return count


def literal(words: str) -> str:
    """Text for a table's cell. Only a code span also stops links, mentions, emoji and formulas."""
    words = text.visible(words)
    if _INERT.fullmatch(words):
        return words
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    # Renderers disagree on whether a backslash can escape the one that escapes a bar.
    piped = re.sub(r"(\\?)\|", lambda found: "\\ \\|" if found[1] else "\\|", words)
    return f"{fence} {piped} {fence}"


def _cells(run: Run) -> list[str]:
    cell, outcome = run.cell, run.outcome
    times = ["", "", "", ""]
    if outcome.status == "ok" and (measurement := outcome.measurement):
        latency = known_latency(run)
        times = [
            text.number(latency.median) if latency else "unknown",
            text.interval(latency) if latency else "",
            text.number(p99) if (p99 := known_p99(run)) else "unknown",
            text.number(throughput(measurement, cell.workload.batch)),
        ]
    runtime = runtime_label(cell.runtime, cell.schedule)
    return [
        str(run.id),
        text.full_time(run.created_at),
        literal(cell.workload.model.name),
        str(cell.workload.batch),
        *map(literal, (cell.workload.precision, cell.device, runtime, outcome.status)),
        *times,
        ", ".join(literal(warning.code) for warning in outcome.warnings),
        ", ".join(literal(f"{key}={value}") for key, value in run.tags.items()),
        ", ".join(quality(run).values()),
        ", ".join(dict.fromkeys(map(text.shape, cell.workload.inputs))),
    ]


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"
