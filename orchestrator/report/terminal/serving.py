"""What to deploy, and why not the others."""

from rich.console import Group, RenderableType

from orchestrator import text
from orchestrator.history.serving import HOURLY, PURCHASE, Advice, Option
from orchestrator.report.labels import peak_memory, place_label
from orchestrator.report.terminal.layout import Grid, Line


def choice(advice: Advice) -> str:
    """The answer in one sentence."""
    asked = advice.demand
    demand = f"{asked.rate_per_s:.10g} requests a second within {asked.max_latency_ms:g} ms at p99"
    if not advice.options:
        return f"Nothing that has been measured is known to serve {demand}."
    best = advice.options[0]
    cell, per_million = best.run.cell, best.cost_per_million(advice.demand)
    cost = f", for {_amount(best.cost)} to buy" if best.basis == PURCHASE else ""
    if per_million:
        cost = f", for {_amount(best.cost)} an hour or {_amount(per_million)} a million"
    runtime = text.runtime_label(cell.runtime, cell.schedule)
    streams = f"{best.streams} stream{'s' * (best.streams > 1)}"
    doubt = "; a search with --measure may find a cheaper way" if advice.unsearched else ""
    return (
        f"To serve {demand}, deploy {cell.workload.model.name} on {best.devices} x {cell.device} with "
        f"{runtime} in {cell.workload.precision}, at batch {cell.workload.batch} on {streams}{cost}{doubt}."
    )


def advice_summary(advice: Advice) -> RenderableType:
    parts: list[RenderableType] = [Line(choice(advice), bold=True)]
    if rows := [_row(each, advice) for each in advice.options]:
        numbers = [name for name in rows[0] if name != "option"]
        parts += [Line(), Grid(rows, right=numbers), Line("One device held each rate, with that p99.")]
    if losers := [*advice.options[1:], *advice.ruled_out]:
        parts += [Line(), Line("Why not the others", bold=True)]
        parts += [Line(f"  {_label(each)} (run {each.run.id}): {each.reason}.") for each in losers]
    return Group(*parts)


def _label(option: Option) -> str:
    workload = option.run.cell.workload
    streams = f" {option.streams} streams" if option.streams > 1 else ""
    return f"{place_label(option.run)} {workload.precision} b{workload.batch}{streams}"


def _row(option: Option, advice: Advice) -> dict[str, str]:
    assert option.held
    figures = {
        "per hour": option.cost if option.basis == HOURLY else None,
        "per million": option.cost_per_million(advice.demand),
        "to buy": option.cost if option.basis == PURCHASE else None,
        "Wh/million": option.wh_per_million,
    }
    return {
        "run": str(option.run.id),
        "option": _label(option),
        "rate/s": f"{option.held.rate_per_s:g}",
        "p99 ms": text.percentile(option.held, "p99"),
        "devices": str(option.devices),
        **{name: _amount(value) if value else "" for name, value in figures.items()},
        "peak MB": f"{memory / 1e6:.0f}" if (memory := peak_memory(option.run)) else "",
        "SNR dB": f"{option.fidelity.snr_db:.1f}" if option.fidelity else "",
        "accuracy": f"{option.accuracy.top1:.1%}" if option.accuracy else "",
    }


def _amount(value: float) -> str:
    digits = text.number(value)
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
