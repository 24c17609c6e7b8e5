"""`orch recommend`."""

import math
import re
from dataclasses import replace
from typing import Annotated

import typer

from orchestrator import api
from orchestrator.cli import parsing, summaries
from orchestrator.cli.options import ConfigFlag, Db, Json, Markdown
from orchestrator.cli.request import Given, with_options
from orchestrator.errors import InputError, NoAnswerError
from orchestrator.request import ALL, NUMBER, WORKLOAD_OPTIONS, Request


@with_options(
    *("rates", "max_latency", "devices", "runtimes", "streams", *WORKLOAD_OPTIONS),
    *("dataset", "name", "max_time", "run_timeout", "queue_timeout"),
    rates="One rate: the requests a second to serve in all. Required.",
    max_latency="The limit on their p99. Required.",
    devices="The devices to choose from. [default: all]",
    batches="The batch sizes to choose from.",
    streams="The numbers of instances to choose from. [default: 1]",
    runtimes="The runtimes to choose from. [default: all]",
)
def recommend(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="As for submit.", autocompletion=parsing.complete_model)
    ],
    *,
    measure: Annotated[bool, typer.Option("--measure", help="Measure what the history lacks.")] = False,
    min_snr: Annotated[
        float | None, typer.Option(metavar="DB", help="Rule out reduced precisions with less fidelity.")
    ] = None,
    min_accuracy: Annotated[
        str | None, typer.Option(metavar="75%", help="Rule out those with less top-1 accuracy.")
    ] = None,
    given: Given,
    markdown: Markdown = None,
    config: ConfigFlag = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Find the cheapest way to serve a rate within a latency."""
    from orchestrator import recommending
    from orchestrator.cli.progress import ProgressView
    from orchestrator.history.serving import Demand
    from orchestrator.report.json.serving import advice_record
    from orchestrator.report.terminal.serving import advice_summary, choice

    request = Request((model,), **{"runtimes": (ALL,), **given})
    if len(request.rates) != 1 or not request.max_latency:
        raise InputError("give one rate and a latency, as in: --rate 500 --max-latency 30ms")
    if min_snr is not None and not math.isfinite(min_snr):
        raise InputError("--min-snr takes decibels, as in --min-snr 20")
    request.checked()
    summaries.check_markdown(markdown)
    demand = Demand(request.rates[0], request.max_latency, min_snr, _share(min_accuracy))

    def submit(job: Request) -> None:
        with ProgressView() as progress:
            api.submit_request(job, config, db, progress)

    request = replace(request, rates=(), max_latency=None)
    advice, warnings = recommending.recommend(request, demand, config, db, submit if measure else None)
    record = advice_record(advice, choice(advice), warnings) if json else None
    summaries.present(lambda: advice_summary(advice), record, warnings, markdown)
    raise typer.Exit(0 if advice.options else NoAnswerError.exit_status)


def _share(text: str | None) -> float | None:
    """From `75%`, `75` or `0.75`."""
    if text is None:
        return None
    if not (found := re.fullmatch(rf"{NUMBER} ?(%?)", text.strip())) or float(found[1]) > 100:
        raise InputError(f'cannot read --min-accuracy "{text}"; write a percentage up to 100, such as 75%')
    return float(found[1]) / (100 if found[2] or float(found[1]) > 1 else 1)
