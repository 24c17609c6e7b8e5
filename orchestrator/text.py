"""Names, numbers and times as short ASCII text."""

import itertools
import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from orchestrator.errors import printable
from orchestrator.values import (
    Accuracy,
    Cell,
    Comparison,
    Fidelity,
    Generation,
    Latency,
    Load,
    TensorSpec,
    Workload,
)

# What a terminal would obey or could not encode: controls, line and direction marks, lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
ONE_STEP = "with --shape sequence_length=1 --shape past_sequence_length=128"  # of a language model


def visible(text: str) -> str:
    """`text` on one line, with control characters written as escapes."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def number(value: float, like: float | None = None) -> str:
    """Four significant digits and no exponent; or as many decimals as `like` gets."""
    size = abs(value if like is None else like)
    decimals = max(0, 3 - math.floor(math.log10(size))) if 0 < size < math.inf else 0
    return f"{value:.{decimals}f}"


def interval(latency: Latency) -> str:
    return f"{number(latency.ci_low, latency.median)}-{number(latency.ci_high, latency.median)}"


def ratio(comparison: Comparison) -> str:
    """A ratio with its interval, such as `1.25x (1.21-1.30)`."""
    decimals = _ratio_decimals(comparison.ratio)
    value, low, high = (
        f"{x:.{decimals}f}" for x in (comparison.ratio, comparison.ci_low, comparison.ci_high)
    )
    return f"{value}x ({low}-{high})"


def times(ratio: float) -> str:
    return f"{ratio:.{_ratio_decimals(ratio)}f}x"


def fidelity(found: Fidelity) -> str:
    """Such as `SNR 31.0 dB, cosine 0.9996, top-1 agreement 98.0% on 50 samples`."""
    agreement = "" if found.top1_agreement is None else f", top-1 agreement {found.top1_agreement:.1%}"
    samples = f"{found.samples} sample{'s' * (found.samples != 1)}"
    return f"SNR {found.snr_db:.1f} dB, cosine {found.cosine:.4f}{agreement} on {samples}"


def generation(found: Generation) -> str:
    rates = f"{number(found.prompt_tokens_per_s)} prompt tokens/s, {number(found.tokens_per_s)} new tokens/s"
    return f"first token in {number(found.first_token_ms)} ms, {rates}"


def traffic(workload: Workload) -> str:
    """Such as `at 200/s on 2 streams within 30 ms`. Empty if it runs back to back."""
    if not (asked := workload.traffic):
        return ""
    rate = f"at {asked.rate_per_s:g}/s" if asked.rate_per_s else "at the top rate"
    streams = f" on {asked.streams} streams" if asked.streams > 1 else ""
    return rate + streams + (f" within {asked.max_latency_ms:g} ms" if asked.max_latency_ms else "")


def percentile(found: Load, name: str) -> str:
    """The `p50` or `p99` in ms with its interval, such as `11.20 (10.41-13.02)`, or `unknown`."""
    ms, low, high = (getattr(found, f"{name}{end}_ms") for end in ("", "_ci_low", "_ci_high"))
    return "unknown" if None in (ms, low, high) else f"{number(ms)} ({number(low, ms)}-{number(high, ms)})"


def load(found: Load) -> str:
    times = ", ".join(f"{name} {percentile(found, name)}" for name in ("p50", "p99"))
    return f"{found.requests} requests at {found.rate_per_s:g}/s, in ms {times}"


def inputs(workload: Workload) -> str:
    if workload.tokens:
        return "{} prompt tokens, {} new".format(*workload.tokens)
    return f"input {', '.join(map(shape, workload.inputs)) or 'none'}"


def accuracy(found: Accuracy) -> str:
    return f"top-1 accuracy {found.top1:.1%} on {found.samples} image{'s' * (found.samples != 1)}"


def _ratio_decimals(ratio: float) -> int:
    return max(2, 1 - math.floor(math.log10(ratio)))


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} bytes"


def shape(spec: TensorSpec) -> str:
    return "x".join(map(str, spec.shape)) or "scalar"


def short_time(moment: datetime) -> str:
    """Local time; for another year than this, the date alone."""
    local = moment.astimezone()
    return local.strftime("%b %d %H:%M" if local.year == datetime.now().year else "%Y-%m-%d")


def full_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %z")


def fact(name: str, value: object) -> str:
    """A value that a worker reported, or one of a run's other facts."""
    if value is None:
        return "none"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={fact(key, item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(fact(name, item) for item in value) or "none"
    if isinstance(value, int | float) and name.endswith("_bytes"):
        return size(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)[:12] if re.fullmatch("[0-9a-f]{64}", str(value)) else str(value)


def counted_runs(count: int) -> str:
    return f"{count} run{'' if count == 1 else 's'}"


def quoted(text: object) -> str:
    return json.dumps(one_line(text, 300, squeeze=False), ensure_ascii=False)


def one_line(text: object, limit: int = 200, squeeze: bool = True) -> str:
    line = printable(" ".join(str(text).split()) if squeeze else str(text))
    return line if len(line) <= limit else f"{line[: limit // 2]}…{line[-limit // 2 :]}"


def listed(names: Iterable[str], limit: int = 8) -> str:
    shown = [one_line(name, 80) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """The items of a repeated flag's values: `--flag a,b --flag c` is a, b, c."""
    return tuple(word.strip() for value in values or () for word in value.split(",") if word.strip())


def shape_text(shape: Iterable[object]) -> str:
    return "x".join(map(one_line, shape)) or "a scalar"


def dimensions_text(dimensions: Iterable[object]) -> str:
    return "[" + ", ".join("?" if size is None else one_line(size, 40) for size in dimensions) + "]"


def shape_flag(name: str, shape: Iterable[object], flag: str = "--shape") -> str:
    return f"{flag} " + shlex.quote(f"{one_line(name, squeeze=False)}={shape_text(shape)}")


def cell_label(cell: Cell) -> str:
    """A label for a cell, such as `resnet50 batch 8 on p4 (tvm:stock)`."""
    runtime = runtime_label(cell.runtime, cell.schedule)
    return f"{workload_label(cell.workload)} on {cell.device} ({runtime})"


def cell_labels(cells: Sequence[Cell]) -> list[str]:
    """Labels for cells, with their shapes where two would read the same."""
    labels = list(map(cell_label, cells))
    shapes = telling_shapes([cell.workload for cell in cells], labels)
    return [f"{label}, input {its}" if its else label for label, its in zip(labels, shapes, strict=True)]


def telling_shapes(workloads: Sequence[Workload], keys: Sequence[object]) -> list[str]:
    """For each workload, the shapes that tell it from others with its key, such as `1x128`; often none."""
    every = [tuple(map(shape, each.inputs)) for each in workloads]
    alike: dict[object, dict[tuple[str, ...], str]] = {}
    for key, its in zip(keys, every, strict=True):
        alike.setdefault(key, {})[its] = ""
    for group in alike.values():
        columns = dict.fromkeys(its for its in itertools.zip_longest(*group) if len(set(its)) > 1)
        group |= {its: ",".join(filter(None, (c[row] for c in columns))) for row, its in enumerate(group)}
    return [alike[key][its] for key, its in zip(keys, every, strict=True)]


def workload_label(workload: Workload) -> str:
    batch = f" batch {workload.batch}" if workload.batch != 1 else ""
    precision = f" {workload.precision}" if workload.precision != "fp32" else ""
    return workload.model.name + batch + precision + (f" {traffic(workload)}" if workload.traffic else "")


def runtime_label(runtime: str, schedule: str | None, even_auto: bool = False) -> str:
    """A label such as `torch`, `tvm` or `tvm:stock`. A table that has other schedules names `auto` too."""
    return f"{runtime}:{schedule}" if schedule and (even_auto or schedule != "auto") else runtime


def node_text(node: Any) -> str:
    """An ONNX node, by its name or else its output's. What follows a NUL was added by the compiler."""
    name = (node.name or next(filter(None, node.output), "")).partition("\0")[0]
    return f"the {node.op_type} node {quoted(name)}"
