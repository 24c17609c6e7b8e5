"""Submitting, profiling and gating from Python. The CLI calls the same functions."""

import contextlib
import errno
import inspect
import numbers
import operator
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from orch_db.passwords import hide_passwords
from orchestrator.errors import InputError, NoAnswerError, OrchError
from orchestrator.history import comparing, refs
from orchestrator.history.gate import Gate
from orchestrator.home import home
from orchestrator.request import (
    OPTIONS,
    PROFILE_OPTIONS,
    PROFILE_TIME_S,
    Request,
    duration,
    milliseconds,
    parse_sweeps,
    percentage,
)
from orchestrator.text import cell_label, split_commas
from orchestrator.values import NO_DEVICE_CODES, Profile, Reporter, Run, ignore

PathLike = str | os.PathLike[str]


class ProfileOptions(TypedDict, total=False):
    """The types of the keywords, for type checkers. `Request` has their defaults and meanings."""

    devices: str | Sequence[str]
    batch: int | Sequence[int]
    shapes: Mapping[str, Sequence[int]] | None
    inputs: PathLike | None
    pretrained: bool
    precision: str | Sequence[str]
    calibration: PathLike | None
    schedule: str | Sequence[str]
    tuning_log: PathLike | None
    max_time: float
    run_timeout: float | None
    queue_timeout: float
    priority: int


class SubmitOptions(ProfileOptions, total=False):
    name: str | None
    sweep: Mapping[str, int | Sequence[int]] | None
    labels: PathLike | None
    prompt_tokens: int | Sequence[int]
    new_tokens: int | None
    rate: float | Sequence[float]
    streams: int | Sequence[int]
    max_latency: str | float | None
    dataset: PathLike | None
    against: PathLike | int | None
    threshold: str | float | None
    runtimes: str | Sequence[str]
    threads: int | Sequence[int]
    tags: Mapping[str, str] | None
    sustain: float | None
    cold_cache: bool
    require_idle: bool
    tolerance: float | None
    no_check: bool


def _several(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | os.PathLike | int | float) else tuple(value)


def _words(value: Any) -> tuple[str, ...]:
    """The items of a list, which may be text as on the command line."""
    return split_commas(map(str, _several(value)))


# From what a program passes to what a Request holds, by the kind of option.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "words": _words,
    "sizes": lambda given: tuple(map(int, _words(given))),
    "counts": lambda given: tuple(map(int, _words(given))),
    "numbers": lambda given: tuple(map(float, _words(given))),
    "latency": lambda given: None if given is None else milliseconds(given),
    "seconds": lambda seconds: None if seconds is None else float(seconds),
    "duration": lambda given: duration(given) if isinstance(given, str) else given and float(given),
    "number": lambda number: None if number is None else float(number),
    "integer": lambda number: None if number is None else operator.index(number),
    "shapes": lambda shapes: {key: tuple(shape) for key, shape in (shapes or {}).items()},
    "sweeps": lambda sweeps: parse_sweeps(
        f"{name}={','.join(map(str, _several(sizes)))}" for name, sizes in (sweeps or {}).items()
    ),
    "tags": lambda tags: {str(key): str(value) for key, value in (tags or {}).items()},
    "path": lambda path: None if path is None else str(path) if isinstance(path, int) else os.fspath(path),
    "percent": lambda given: None if given is None else percentage(given),
}
_FORMS = {
    "words": "a name or a list of names",
    "path": "a path",
    **dict.fromkeys(("sizes", "counts"), "a whole number or a list of them, such as [1, 8]"),
    **dict.fromkeys(("shapes", "sweeps"), 'a dict of lists, such as {"x": [1, 128]}'),
    "numbers": "a number or a list of them",
    "tags": "a dict",
    "integer": "a whole number",
}
_FIELDS = {name if each.kind in ("shapes", "tags") else each.key: name for name, each in OPTIONS.items()}


def submit(
    models: PathLike | Sequence[PathLike],
    *,
    config: Path | str | None = None,
    db: Path | str | None = None,
    on_progress: Reporter | None = None,
    **options: Unpack[SubmitOptions],
) -> list[Run]:
    """Build, measure, check and store a job, and return its runs.

    The options are the flags of `orch submit`. Bad input raises InputError before anything is stored; a run
    that fails is returned with the others. `on_progress` is called from several threads.
    """
    return submit_request(_request(submit, models, options), config, db, on_progress)


def profile(
    models: PathLike | Sequence[PathLike],
    *,
    config: Path | str | None = None,
    db: Path | str | None = None,
    on_progress: Reporter | None = None,
    **options: Unpack[ProfileOptions],
) -> list[Profile]:
    """Time each kernel inside the models, store the profiles, and return them.

    The options are the flags of `orch profile`. If a cell fails, this raises once the others are stored.
    """
    request = _request(profile, models, {"max_time": PROFILE_TIME_S, **options}).checked()
    from orchestrator.profiling.requests import profile_models

    with explaining_full_disk():
        results = profile_models(request, command_line(), config, db, on_progress or ignore)
    for failure in (each for each in results if not isinstance(each, Profile)):
        kind = NoAnswerError if failure.code in NO_DEVICE_CODES else OrchError
        raise kind(f"{cell_label(failure.cell)}: {failure.message}")
    return [each for each in results if isinstance(each, Profile)]


def gate(
    job: int | str,
    baseline: int | str | None = None,
    *,
    threshold: str | float | None = None,
    strict: bool = False,
    allow_missing: bool = False,
    db: Path | str | None = None,
) -> Gate:
    """Judge a job against a baseline, or against what it was submitted `against`, as `orch gate` does."""
    old = None if baseline is None else _ref("baseline", baseline, 'f"job:{run.job}" or run.id')
    tolerated = _CONVERTERS["percent"](threshold)
    return comparing.gate(
        _ref("job", job, "runs[0].job"), old, tolerated, allow_missing=allow_missing, strict=strict, db=db
    )


def _ref(name: str, given: object, example: str) -> str:
    if not isinstance(given, str | os.PathLike | numbers.Integral):
        raise InputError(f"{name} takes an id or a REF, not a {type(given).__name__}; give {example}")
    return str(given)


def _request(function: Callable[..., object], models: object, options: Mapping[str, Any]) -> Request:
    inspect.signature(function).bind(models, **options)  # a TypeError, for an option that there is not
    given = {}
    for keyword, value in options.items():
        option = OPTIONS[_FIELDS[keyword]]
        try:
            given[_FIELDS[keyword]] = _CONVERTERS.get(option.kind, lambda same: same)(value)
        except (TypeError, ValueError, AttributeError):
            raise InputError(
                f"cannot read {keyword}={value!r:.40}; give {_FORMS.get(option.kind, 'a number')}"
            ) from None
    return Request(tuple(map(os.fspath, _several(models))), **given)


def _name_options(function: Any, names: Collection[str], defaults: Request) -> None:
    """Put these options in a function's signature, for `help`."""
    signature = inspect.signature(function)
    first, *others, _ = signature.parameters.values()
    options = [
        inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=getattr(defaults, name))
        for keyword, name in _FIELDS.items()
        if name in names
    ]
    function.__signature__ = signature.replace(parameters=[first, *options, *others])


_name_options(submit, OPTIONS, Request())
_name_options(profile, PROFILE_OPTIONS, Request(max_time=PROFILE_TIME_S))


def submit_request(
    request: Request,
    config: Path | str | None,
    db: Path | str | None,
    on_progress: Reporter | None,
    *,
    detach: bool = False,
) -> list[Run]:
    request = pinned_against(request.checked(), db)
    from orchestrator.jobs.job import run_job

    with explaining_full_disk():
        return run_job(request, command_line(), config, db, on_progress or ignore, detach=detach)


def pinned_against(request: Request, db: Path | str | None) -> Request:
    """The request with the runs that its --against names, if that is a REF and no file."""
    if (old := request.against) is None or refs.kind_of(old) in (None, "file") or os.path.lexists(old):
        return request
    from orchestrator.store import Store

    with Store.open(db, create=False) as store:
        return replace(request, against_runs=tuple(run.id for run in refs.select(store, old).runs))


def command_line() -> str:
    """The command of this process, without the password of any URL in it."""
    program, *arguments = sys.argv or ["python"]
    words = ["orch" if Path(program).name == "orch" else program, *arguments]
    return shlex.join(map(hide_passwords, words))


@contextlib.contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"no room to write in {home()} ({error.strerror}); free some, or set ORCH_HOME to another disk"
        ) from error
