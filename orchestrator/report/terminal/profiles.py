"""Profiles as tables: one in full, several side by side, and the difference between two."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from orchestrator import text
from orchestrator.profiling.breakdown import KernelTime, kernel_times
from orchestrator.profiling.diff import difference, side_by_side
from orchestrator.report.terminal.layout import Fields, Grid, Line
from orchestrator.values import Comparison, Profile, sum_ms, whole_ms

_MAX_OPERATORS = 40  # characters
_SHORT = {"BatchNormalization": "BN", "LayerNormalization": "LayerNorm"}
_SHORT |= {"QuantizeLinear": "Q", "DequantizeLinear": "DQ"}


def label(profile: Profile) -> str:
    workload, cell = profile.cell.workload, profile.cell
    origin = f", the artifact of run {profile.run}" if profile.run else ""
    return (
        f"{workload.model.name}, batch {workload.batch}, {workload.precision} on {_device(profile)} "
        f"({cell.schedule}){origin}"
    )


def listing(profiles: Sequence[Profile]) -> Grid:
    rows = [
        {
            "profile": str(each.id),
            "when": text.short_time(each.created_at),
            "model": each.cell.workload.model.name,
            "batch": str(each.cell.workload.batch),
            "precision": each.cell.workload.precision,
            "device": _device(each),
            "schedule": str(each.cell.schedule),
            "run": str(each.run or ""),
            "whole ms": text.number(whole_ms(each)),
        }
        for each in profiles
    ]
    return Grid(rows, right=("profile", "batch", "run", "whole ms"))


def view(profiles: Sequence[Profile], top: int) -> RenderableType:
    """Profiles as a table. `top` is the most kernels to list, or 0 for all."""
    heads = _heads(profiles)
    parts: list[RenderableType] = []
    for profile, head in zip(profiles, heads, strict=True):
        title = f"{head}: profile {profile.id}," if profiles[1:] else f"Profile {profile.id}:"
        parts += [Line(f"{title} {label(profile)}", bold=True), _totals(profile)]
    if len(profiles) == 1:
        rows = [_figures(each, profiles[0]) | _identity(each) for each in kernel_times(profiles[0])]
        return Group(*parts, Line(), *_table(rows, top))
    if len(profiles) == 2 and _are_versions(*profiles):
        return Group(*parts, Line(), *_difference(profiles[0], profiles[1], heads, top))
    rows = []
    for line in side_by_side(profiles):
        row: dict[str, str] = {}
        for kernel, profile, head in zip(line, profiles, heads, strict=True):
            row |= {f"{head} {name}": cell for name, cell in _figures(kernel, profile).items()}
        rows.append(row | _identity(next(filter(None, line))))
    return Group(*parts, Line(), *_table(rows, top))


def _device(profile: Profile) -> str:
    return profile.cell.device + (" (emulated)" if profile.worker.hardware.get("emulated") else "")


def _heads(profiles: Sequence[Profile]) -> list[str]:
    """A letter to head each profile, since a heading stands over several narrow columns."""
    return [chr(ord("A") + place) if place < 26 else f"#{place + 1}" for place in range(len(profiles))]


def _are_versions(a: Profile, b: Profile) -> bool:
    """Whether the question is what changed, and not how two devices differ."""
    return a.cell.device == b.cell.device or bool(a.run and b.run and a.run != b.run)


def _totals(profile: Profile) -> Fields:
    whole, kernels, peak = whole_ms(profile), sum_ms(profile), profile.peak
    rate = f"{text.number(peak.gflops)} GFLOP/s, " if peak.gflops else ""
    share = f"{kernels / whole:.1%} of the whole"
    calls, distinct = len(profile.calls), len(set(profile.calls))
    counts = f"{calls} call{'s' * (calls != 1)} of {distinct} kernel{'s' * (distinct != 1)}"
    return Fields(
        {
            "whole model": f"{text.number(whole)} ms",
            "kernels' sum": f"{text.number(kernels, whole)} ms, {share}, in {counts}",
            "peak": f"{rate}{peak.source}: {peak.basis}",
        }
    )


def _identity(kernel: KernelTime) -> dict[str, str]:
    # TVM names its own kernels after their operators.
    operators = "+".join(_SHORT.get(each, each) for each in kernel.operators) or kernel.name
    if len(operators) > _MAX_OPERATORS:
        operators = operators[: _MAX_OPERATORS - 3] + "..."
    return {"calls": str(kernel.calls), "operators": operators, "shapes": kernel.shapes}


def _figures(kernel: KernelTime | None, profile: Profile) -> dict[str, str]:
    if kernel is None:
        return {"ms": "-", "share": "", "GFLOP/s": "", "peak": "", "origin": ""}
    return {
        "ms": _ms(kernel.ms, profile),
        "share": f"{kernel.share:.1%}",
        "GFLOP/s": "" if kernel.gflops is None else f"{kernel.gflops:.{int(kernel.gflops < 100)}f}",
        "peak": "" if kernel.of_peak is None else f"{kernel.of_peak:.0%}",
        "origin": kernel.origin or "",
    }


def _ms(ms: float, profile: Profile) -> str:
    """Format a kernel's time, with a digit more than the whole gets, and the same decimals down a column."""
    return text.number(ms, whole_ms(profile) / 10)


def _difference(a: Profile, b: Profile, heads: Sequence[str], top: int) -> list[RenderableType]:
    found, rows = difference(a, b), []
    for change in found.kernels:
        both = [change.a, change.b]
        row = {f"{head} ms": _ms(each.ms, a) if each else "-" for head, each in zip(heads, both, strict=True)}
        comparison = change.comparison
        alone = f"only in {heads[change.a is None]}" if None in both else ""
        rows.append(
            row
            | {
                "change": f"{'-' if change.ms < 0 else '+'}{_ms(abs(change.ms), a)}",
                "B/A": text.times(comparison.ratio) if comparison else "",
                "verdict": comparison.verdict if comparison else alone,
                "origin": " -> ".join(dict.fromkeys(each.origin or "?" for each in both if each)),
            }
            | _identity(next(filter(None, both)))
        )
    return [*([Line(_conclusion(found.whole)), Line()] if found.whole else []), *_table(rows, top)]


def _conclusion(whole: Comparison) -> str:
    return f"The whole of B takes {text.ratio(whole)} the time of A: {whole.verdict}."


def _table(rows: Sequence[dict[str, str]], top: int) -> list[RenderableType]:
    if not rows:
        return [Line("The model calls no kernels.")]
    shown = rows[: top or None]
    right = [name for name in rows[0] if not name.endswith(("operators", "shapes", "origin", "verdict"))]
    parts: list[RenderableType] = [Grid(shown, right=right)]
    if rest := len(rows) - len(shown):
        parts.append(Line(f"and {rest} more; list them with --top 0"))
    return parts
