"""`orch compare`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import parsing, summaries
from orchestrator.cli.options import (
    Config,
    Db,
    Json,
    Markdown,
)
from orchestrator.errors import InputError
from orchestrator.history import comparing, refs
from orchestrator.history.batches import Limit
from orchestrator.history.pairing import Pair
from orchestrator.report.json import comparisons
from orchestrator.report.json.comparisons import pair_record
from orchestrator.report.terminal.comparisons import matching_summary, standings_summary
from orchestrator.report.terminal.tables import pair_summary
from orchestrator.request import milliseconds
from orchestrator.text import split_commas


def compare(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL|REF",
            help="Models, or one REF, to compare devices. Or two REFs: each a run id, job:5, tag:KEY=VALUE, "
            "latest or an exported file.",
        ),
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Only these; the first is the reference.",
            autocompletion=parsing.complete_devices,
        ),
    ] = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="10ms", help="Find the best batch size within this latency.")
    ] = None,
    percentile: Annotated[
        str | None, typer.Option(metavar="P", help="Of that latency: 50, 90, 95, 99 or 100. [default: 99]")
    ] = None,
    markdown: Markdown = None,
    config: Config = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Compare a model's devices, or two runs, jobs or tags."""
    words, names = subjects or [], split_commas(devices)
    summaries.check_markdown(markdown)
    names = () if "all" in map(str.lower, names) else names
    if len(words) > 1 and comparing.any_ref(words, db):
        if len(words) > 2:
            raise InputError("a comparison of runs, jobs or tags takes just two: orch compare A B")
        if max_latency or percentile:
            raise InputError("--max-latency and --percentile go with models or one REF; drop them, or B")
        return _compare_two(words[0], words[1], names, db, json, markdown)
    limit = Limit(None if max_latency is None else milliseconds(max_latency))
    if percentile is not None:
        limit = Limit(limit.max_latency_ms, parsing.percentile(percentile))
    standings = comparing.compare_model(*words, devices=names, limit=limit, config=config, db=db)
    record = comparisons.standings_record(standings) if json else None
    summaries.present(lambda: standings_summary(standings), record, standings.warnings, markdown)


def _compare_two(
    a: str, b: str, devices: Sequence[str], db: str | None, json: bool, markdown: Path | None
) -> None:
    if devices and refs.name_single_runs(a, b):
        raise InputError("--devices goes with a model, not with two runs: orch compare MODEL --devices a,b")
    found = comparing.compare_refs(a, b, db=db, devices=devices)
    if isinstance(found, Pair):
        summary, record = partial(pair_summary, found), pair_record(found)
    else:
        summary, record = partial(matching_summary, found), comparisons.matching_record(found)
    summaries.present(summary, record if json else None, found.warnings, markdown)
