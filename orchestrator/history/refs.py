"""From the names that people type to what is stored."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.errors import InputError
from orchestrator.request import parse_tags
from orchestrator.values import Profile, Run, RunWarning

if TYPE_CHECKING:
    from orchestrator.store import Store

MOST_TAGGED = 2000  # runs read for one tag
_NAMED = 6  # runs in the message about an ambiguous REF

Kind = Literal["run", "latest", "job", "tag", "file"]

_FORMS: dict[Kind, str] = {
    "run": r"(?:run:|#)?[0-9]{1,30}",
    "latest": "latest",
    "job": "job:[0-9]{1,30}",
    "tag": "tag:.*",
    "file": r".*\.json(?:\.gz)?",
}


@dataclass(frozen=True)
class Selection:
    """The runs that a REF names, newest first."""

    kind: Kind
    label: str
    runs: tuple[Run, ...]
    warnings: tuple[RunWarning, ...] = ()
    request: Mapping[str, Any] | None = None  # of a file's newest job
    profiles: tuple[Profile, ...] = ()  # a file's, if they were asked for


def kind_of(ref: int | str) -> Kind | None:
    """What a REF names, by its form alone."""
    text = str(ref).strip()
    return next((kind for kind, form in _FORMS.items() if re.fullmatch(form, text, re.I | re.S)), None)


def name_single_runs(*refs: int | str) -> bool:
    """Whether these are all run ids or `latest`, which beside a set of runs would mean the newest job."""
    return all(kind_of(ref) in ("run", "latest") for ref in refs)


def select(
    store: "Store",
    ref: int | str,
    most_tagged: int = MOST_TAGGED,
    *,
    or_none: bool = False,
    with_profiles: bool = False,
) -> Selection:
    """The runs of a REF; `latest` is the newest job. With `or_none`, a tag or a file may have none."""
    from orchestrator.store import Filter

    text = label = str(ref).strip()
    kind, path = kind_of(text) or "file", Path(os.path.expanduser(text))  # noqa: PTH111 - see model_name
    warnings, request, profiles = [], None, []
    if kind == "run":
        runs = [store.run(_number(text))]
        label = f"run {runs[0].id}"
    elif kind == "tag":
        runs = store.runs(Filter(tags=parse_tags([text[4:]])), most_tagged + 1)
        if len(runs) > most_tagged:
            message = f"only the newest {most_tagged} runs of {text} were read; name a job for older ones"
            warnings.append(RunWarning("truncated", message))
        runs = runs[:most_tagged]
    elif kind != "file":
        jobs = [_number(text)] if kind == "job" else [run.job for run in store.runs(Filter(), 1)]
        runs = [run for job in jobs for run in store.runs(Filter(job=job))]
        label = f"job {runs[0].job}" if runs else text
    elif kind_of(text) or os.path.exists(path):  # noqa: PTH110 - Path's raises on a name that is too long
        from orchestrator.formats.export import open_export

        with open_export(path) as export:
            runs = sorted((each.run for each in export.runs()), key=lambda run: (run.created_at, run.id))[
                ::-1
            ]
            requests = {each.job.id: each.job.request for each in export.jobs()}
            profiles = [each.profile for each in export.profiles()] if with_profiles else []
        if not runs and not or_none:
            raise InputError(f"{text} holds no runs; export some with: orch export --format json")
        request = requests.get(runs[0].job) if runs else None
    else:
        raise InputError(
            f'"{text}" does not name a run; give a run id (17), job:5, tag:KEY=VALUE, latest or an exported '
            "JSON file"
        )
    if not runs and not (or_none and kind in ("tag", "file")):
        raise InputError(f'no run in {store.name} matches "{text}"; see what is there with: orch history')
    return Selection(kind, label, tuple(runs), tuple(warnings), request, tuple(profiles))


def one_run(store: "Store", ref: int | str) -> Run:
    """The run that a REF names, with its rounds. `latest` is the newest run."""
    found = select(store, ref, _NAMED + 1)
    if len(found.runs) > 1 and found.kind != "latest":
        ids = ", ".join(str(run.id) for run in found.runs[:_NAMED]) + (", ..." if found.runs[_NAMED:] else "")
        fix = "merge it with orch import, then give" if found.kind == "file" else "give"
        raise InputError(f'"{str(ref).strip()}" names several runs ({ids}); {fix} the id of one')
    return found.runs[0] if found.kind in ("run", "file") else store.run(found.runs[0].id)


def model_name(store: "Store", given: str) -> str:
    """The stored name for a model's name in any letter case, or for the path of its file."""
    known = store.names("model")
    name = spelled_as(given, known)
    if name in known:
        return name
    path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path's raises on an unknown user
    names = store.models_from(os.path.realpath(path)) or store.models_from(str(path.absolute()))
    names = names or store.models_from(given)
    if len(names) > 1:
        raise InputError(f'"{given}" has run under several names ({", ".join(names)}); give one of them')
    return names[0] if names else given


def spelled_as(given: str, known: Iterable[str]) -> str:
    """The known name that differs from `given` only in letter case, if there is just one."""
    alike = [name for name in known if name.casefold() == given.casefold()]
    return alike[0] if len(alike) == 1 else given


def _number(text: str) -> int:
    return int(re.sub("[^0-9]", "", text))
