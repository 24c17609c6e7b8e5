"""What a job is asked to do."""

import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from orch_worker.runtimes import RUNTIMES
from orchestrator.errors import InputError, suggestion
from orchestrator.values import OLD, PRECISIONS, SCHEDULES, Traffic

MAX_TIME_S = 10.0
PROFILE_TIME_S = 5.0
RUN_TIMEOUT_S = 600.0
QUEUE_TIMEOUT_S = 3600.0
ALL = "all"
_MAX_TEXT = 200
_MAX_TOKENS = 131072
_NOT_WITH_TOKENS = (
    "shapes",
    "sweeps",
    "inputs",
    "labels",
    "calibration",
    "dataset",
    "tuning_log",
    "cold_cache",
)
_NOT_WITH_LOAD = ("prompt_tokens", "new_tokens", "against", "sustain", "cold_cache")
_MAX_STREAMS = 64
_MILLISECONDS = {"": 1.0, "ms": 1.0, "s": 1000.0, "us": 0.001, "\u00b5s": 0.001, "\u03bcs": 0.001}
NUMBER = r"([0-9]{1,9}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_SCHEDULES = (
    "Of auto (orch's rules and tuning records), default (the rules alone) and stock (TVM's own). "
    "[default: auto]"
)


@dataclass(frozen=True)
class ModelEntry:
    """A model with settings of its own. What it leaves out is the request's."""

    model: str
    name: str | None = None
    batches: tuple[int, ...] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    inputs: str | None = None
    pretrained: bool | None = None
    labels: str | None = None
    sweeps: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    def points(self, names: Collection[str]) -> list[dict[str, tuple[int, ...]]]:
        """Every combination of the swept sizes of these dimensions, as shapes."""
        axes = [[(name, (size,)) for size in its] for name, its in self.sweeps.items() if name in names]
        return list(map(dict, itertools.product(*axes)))


@dataclass(frozen=True)
class Option:
    """How a field of a Request is given: as a flag, as a suite's key, and as a keyword of `submit`."""

    key: str  # in a suite
    kind: Literal[
        "words",
        "sizes",
        "counts",
        "shapes",
        "sweeps",
        "tags",
        "text",
        "path",
        "seconds",
        "duration",
        "percent",
        "number",
        "numbers",
        "latency",
        "integer",
        "switch",
    ]
    metavar: str | None
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")


def _option(default: Any, *option: Any) -> Any:
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"option": Option(*option)})
    return field(default=default, metadata={"option": Option(*option)})


@dataclass(frozen=True)
class Request:
    """What to measure, and how. Jobs store it under these names, so none may change."""

    models: tuple[str, ...] = ()
    devices: tuple[str, ...] = _option((), "devices", "words", "A,B", "Where to run. [default: all]")
    name: str | None = _option(None, "name", "text", "NAME", "The model's name in the history.")
    batches: tuple[int, ...] = _option((), "batch", "sizes", "1,8,16", "Batch sizes to sweep.")
    shapes: Mapping[str, tuple[int, ...]] = _option(
        {}, "shape", "shapes", "NAME=1x128", "An input's shape. Repeatable."
    )
    sweeps: Mapping[str, tuple[int, ...]] = _option(
        {}, "sweep", "sweeps", "NAME=64,128", "Sizes of a named dimension to sweep. Repeatable."
    )
    inputs: str | None = _option(
        None, "inputs", "path", "FILE", "Input values: .npz or .npy arrays, or an image."
    )
    pretrained: bool = _option(
        False, "pretrained", "switch", None, "Download real weights for a model that is given by name."
    )
    labels: str | None = _option(None, "labels", "path", "FILE", "Class names; show each run's top 5.")
    prompt_tokens: tuple[int, ...] = _option(
        (),
        "prompt_tokens",
        "counts",
        "128,512",
        "Generate tokens, after prompts of these lengths. [default: 128]",
    )
    new_tokens: int | None = _option(
        None, "new_tokens", "integer", "N", "Generate this many tokens with a language model. [default: 64]"
    )
    rates: tuple[float, ...] = _option(
        (), "rate", "numbers", "100,200", "Send this many requests a second, at random times."
    )
    streams: tuple[int, ...] = _option(
        (), "streams", "counts", "1,2,4", "Instances that serve the requests side by side. [default: 1]"
    )
    max_latency: float | None = _option(
        None, "max_latency", "latency", "30ms", "Find the highest rate that holds this p99, or judge --rate."
    )
    against: str | None = _option(
        None,
        "against",
        "path",
        "OLD",
        "Compare with a model, a built folder, or the artifacts of a REF such as job:5.",
    )
    threshold: float | None = _option(
        None, "threshold", "percent", "5%", "Measure until the ratio to OLD is surely over or under this."
    )
    precisions: tuple[str, ...] = _option(
        (),
        "precision",
        "words",
        "A,B",
        "Of fp32, int8, and on a GPU fp16, bf16 and tf32. [default: fp32, or int8 for a quantized model]",
    )
    calibration: str | None = _option(
        None,
        "calibration",
        "path",
        "PATH",
        "Samples to quantize with: .npz or .npy arrays, or a folder of images.",
    )
    dataset: str | None = _option(
        None, "dataset", "path", "DIR", "Images in a folder for each class; measure top-1 accuracy."
    )
    runtimes: tuple[str, ...] = _option(
        ("tvm",),
        "runtimes",
        "words",
        "A,B",
        "tvm, baselines such as onnxruntime and torch, or all that a device has. [default: tvm]",
    )
    schedules: tuple[str, ...] = _option(("auto",), "schedule", "words", "A,B", _SCHEDULES)
    threads: tuple[int, ...] = _option(
        (), "threads", "counts", "1,2,4", "Thread counts to sweep. [default: the worker's]"
    )
    tuning_log: str | None = _option(None, "tuning_log", "path", "PATH", "Use this MetaSchedule database.")
    tags: Mapping[str, str] = _option({}, "tag", "tags", "KEY=VALUE", "A tag for the runs. Repeatable.")
    max_time: float = _option(
        MAX_TIME_S, "max_time", "seconds", "SECONDS", "Measuring budget of each run. [default: 10]"
    )
    run_timeout: float | None = _option(
        None, "run_timeout", "seconds", "SECONDS", "Fail a run whose rounds take longer. [default: 600]"
    )
    queue_timeout: float = _option(
        QUEUE_TIMEOUT_S,
        "queue_timeout",
        "seconds",
        "SECONDS",
        "How long to wait for a worker. [default: 3600]",
    )
    priority: int = _option(0, "priority", "integer", "N", "Higher goes first in the queue. [default: 0]")
    sustain: float | None = _option(
        None, "sustain", "duration", "5m", "Then run this long under steady load."
    )
    cold_cache: bool = _option(
        False, "cold_cache", "switch", None, "Flush the device's cache before each sample."
    )
    require_idle: bool = _option(False, "require_idle", "switch", None, "Wait while others use the device.")
    tolerance: float | None = _option(
        None, "tolerance", "number", "0.01", "The relative error that the output check allows."
    )
    no_check: bool = _option(False, "no_check", "switch", None, "Do not check the outputs.")
    own_precision: bool = (
        False  # none was asked for, so a quantized model takes int8 in place of `precisions`
    )
    entries: tuple[ModelEntry, ...] = ()  # more models, from a suite
    against_runs: tuple[int, ...] = ()  # what `against` named when the job was submitted, if it is a REF

    def checked(self, needs_model: bool = True) -> "Request":
        """This request with its lists in their plain form, or an InputError."""
        entries = self.all_entries()
        if needs_model and not entries:
            raise InputError("name a model to measure, as in: orch submit resnet50")
        named = {(each.model, each.pretrained) for each in entries if each.name == self.name}
        if self.name is not None and len(named) > 1:
            raise InputError("--name names one model; submit the others apart")
        for each in entries:
            _check_name("--name", each.name)
        check_tags(self.tags)
        if self.against is not None and len({each.model for each in entries}) > 1:
            raise InputError("--against compares one model with one other; submit the others apart")
        if self.threshold is not None and self.against is None:
            raise InputError("--threshold is a limit on the ratio to an old model; name that with --against")
        if self.tolerance is not None and not 0 <= self.tolerance < 1:
            raise InputError(
                f"--tolerance {self.tolerance:g} is out of range; give a share under 1, such as 0.01"
            )
        if self.tolerance is not None and self.no_check:
            raise InputError("--tolerance has no use under --no-check; drop one of them")
        if small := [batch for each in entries for batch in each.batches if batch < 1]:
            raise InputError(f"--batch {small[0]} is too small; use 1 or more")
        if any(type(count) is not int or count < 1 for count in self.threads):
            raise InputError("--threads takes whole numbers from 1, as in --threads 1,2,4")
        for name in (name for name, option in OPTIONS.items() if option.kind in ("seconds", "duration")):
            flag, seconds = name.replace("_", "-"), getattr(self, name)
            if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= 1e6):
                raise InputError(f"--{flag} {seconds:g} is out of range; give seconds above 0, up to 1000000")
        self._check_load()
        precisions = _choices("--precision", self.precisions or ("fp32",), PRECISIONS)
        if self.calibration and precisions == ("fp32",) and not self.dataset:
            raise InputError("--calibration is for quantizing a model; add --precision int8")
        return dataclasses.replace(
            self._with_tokens(entries),
            models=tuple(dict.fromkeys(self.models)),
            batches=tuple(dict.fromkeys(self.batches)),
            precisions=precisions,
            own_precision=self.own_precision or not self.precisions,
            runtimes=_choices("--runtimes", self.runtimes, [*RUNTIMES, ALL]),
            threads=tuple(dict.fromkeys(self.threads)),
            schedules=_choices("--schedule", self.schedules, SCHEDULES),
        )

    def _check_load(self) -> None:
        if any(type(rate) not in (int, float) or not 0.1 <= rate <= 1e6 for rate in self.rates):
            raise InputError("--rate takes requests a second from 0.1 to 1000000, as in --rate 200")
        if any(type(count) is not int or not 1 <= count <= _MAX_STREAMS for count in self.streams):
            raise InputError(f"--streams takes whole numbers from 1 to {_MAX_STREAMS}, as in --streams 1,2,4")
        if self.streams and not self.traffics:
            raise InputError("--streams is for a run under load; add --rate or --max-latency")
        for name in (name for name in _NOT_WITH_LOAD if self.traffics and getattr(self, name)):
            flag = OPTIONS[name].flag
            raise InputError(f"{flag} does not go with --rate or --max-latency; submit it apart")

    @property
    def traffics(self) -> list[Traffic]:
        """Each load to put a workload under; none if it runs back to back."""
        rates: list[float | None] = [*map(float, dict.fromkeys(self.rates))]
        rates = rates or ([None] if self.max_latency else [])
        counts = dict.fromkeys(self.streams or (1,))
        return [Traffic(streams, rate, self.max_latency) for streams in counts for rate in rates]

    def _with_tokens(self, entries: Sequence[ModelEntry]) -> "Request":
        """This request with both counts of tokens, if it has either."""
        if not self.prompt_tokens and self.new_tokens is None:
            return self
        prompts, new = self.prompt_tokens or (128,), 64 if self.new_tokens is None else self.new_tokens
        if any(type(count) is not int or not 1 <= count <= _MAX_TOKENS for count in prompts):
            raise InputError(f"--prompt-tokens takes whole numbers from 1 to {_MAX_TOKENS}, as in 128,512")
        if not 2 <= new <= _MAX_TOKENS:
            raise InputError(
                f"--new-tokens {new} is out of range; give 2 to {_MAX_TOKENS}, as a rate needs two"
            )
        for name in _NOT_WITH_TOKENS:
            if any(getattr(each, name, None) for each in (self, *entries)):
                flag = OPTIONS[name].flag
                raise InputError(f"{flag} has no use with --prompt-tokens and --new-tokens; drop it")
        if lacking := [name for name in self.runtimes if name in RUNTIMES and not RUNTIMES[name].decoders]:
            raise InputError(f"orch cannot generate tokens with {lacking[0]}; drop it from --runtimes")
        return dataclasses.replace(self, prompt_tokens=tuple(dict.fromkeys(prompts)), new_tokens=new)

    def all_entries(self) -> list[ModelEntry]:
        """Every model, with the request's settings where it has none. `shapes` are only its own."""
        return [
            ModelEntry(
                each.model,
                self.name if each.name is None else each.name,
                tuple(dict.fromkeys(each.batches or self.batches)),
                each.shapes,
                each.inputs or self.inputs,
                self.pretrained if each.pretrained is None else each.pretrained,
                each.labels or self.labels,
                each.sweeps or self.sweeps,
            )
            for each in (*map(ModelEntry, dict.fromkeys(self.models)), *self.entries)
        ]

    def precisions_of(self, own: str) -> tuple[str, ...]:
        """The precisions for a model that has this one of its own."""
        return self.precisions if self.precisions and not self.own_precision else (own,)

    @property
    def run_timeout_s(self) -> float:
        return self.run_timeout or max(RUN_TIMEOUT_S, 3 * self.max_time)

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Request":
        entries = tuple(ModelEntry(**_fields_of(ModelEntry, each)) for each in stored.get("entries", ()))
        return dataclasses.replace(cls(**_fields_of(cls, stored)), entries=entries)


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in dataclasses.fields(Request) if each.metadata
}


WORKLOAD_OPTIONS = ("batches", "shapes", "inputs", "pretrained", "precisions", "calibration")
BUILD_OPTIONS = (*WORKLOAD_OPTIONS, "schedules", "tuning_log")
PROFILE_OPTIONS = ("devices", *BUILD_OPTIONS, "max_time", "run_timeout", "queue_timeout", "priority")


def check_tags(tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        _check_name("--tag", key)
        if key in OLD:
            raise InputError(f'the tag "{key}" marks the runs of --against; choose another key')
        if not value.isprintable() or len(value) > _MAX_TEXT:
            raise InputError(f"a --tag value is up to {_MAX_TEXT} printable characters, not {value!r:.40}")


def _check_name(flag: str, text: str | None) -> None:
    if text is not None and not (text.strip() and text.isprintable() and len(text) <= _MAX_TEXT):
        raise InputError(f"{flag} needs a name of 1 to {_MAX_TEXT} printable characters, not {text!r:.40}")


def duration(text: object) -> float:
    """Seconds, from `90`, `30s`, `5m` or `1.5h`."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|sec|m|min|h|)", str(text).strip().lower())
    if not found:
        raise InputError(f"cannot read the duration {text!r:.40}; write it as 30s, 5m or 1h")
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2][:1], 1)


def milliseconds(text: object) -> float:
    found = re.fullmatch(rf"{NUMBER} ?({'|'.join(_MILLISECONDS)})", str(text).strip().lower())
    if not found or not float(found[1]):
        raise InputError(f'cannot read --max-latency "{text}"; write a time above zero, such as 10ms or 0.5s')
    return float(found[1]) * _MILLISECONDS[found[2]]


def number(word: Any) -> Any:
    """A word as a number. Any other is kept, for the request's check to refuse."""
    return float(word) if isinstance(word, str) and re.fullmatch(NUMBER, word) else word


def _fields_of(kind: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: frozen(item) for key, item in value.items()}
        return tuple(value) if isinstance(value, list) else value

    return {each.name: frozen(stored[each.name]) for each in dataclasses.fields(kind) if each.name in stored}


def _choices(flag: str, given: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys(each.lower() for each in given))
    for each in chosen or ("",):
        if each not in known:
            raise InputError(
                f'{flag} has no "{each}"{suggestion(each, known)}; choose from {", ".join(known)}'
            )
    return chosen


def parse_tags(pairs: Iterable[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not key or not equals:
            raise InputError(f'cannot read the tag "{pair}"; write KEY=VALUE, such as release=1.4')
        if tags.setdefault(key, value) != value:
            raise InputError(f'the tag "{key}" is given two values, and a run has one; keep one of them')
    return tags


def parse_sweeps(pairs: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Read values of --sweep. A name that is given twice takes the sizes of both."""
    sweeps: dict[str, tuple[int, ...]] = {}
    for pair in pairs:
        name, _, sizes = map(str.strip, pair.rpartition("="))
        words = [word.strip() for word in sizes.strip("[]").split(",")]
        if not name or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
            raise InputError(f"cannot read --sweep {pair!r:.60}; write it as in --sweep length=64,128,512")
        sweeps[name] = tuple(dict.fromkeys((*sweeps.get(name, ()), *map(int, words))))
    return sweeps


def percentage(given: object) -> float:
    """Parse a percentage: `5%` and `5` are 0.05. A bare number below 1 is refused as ambiguous."""
    text = str(given)
    found = re.fullmatch(rf"\+?{NUMBER} ?(%?)", text.strip())
    if not found:
        raise InputError(f'cannot read --threshold "{text}"; write a percentage, such as 5%')
    value = float(found[1])
    if 0 < value < 1 and not found[2]:
        raise InputError(f'--threshold "{text}" could mean {value * 100:g}% or {value:g}%; write it with a %')
    return value / 100
