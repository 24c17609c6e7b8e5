"""From the names that people type to what is stored."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.history.tags import parse_tags
from orchestrator.store import Filter, Store
from orchestrator.values import Run

_NAMED = 6  # runs in the message about an ambiguous REF


def one_run(store: Store, ref: int | str) -> Run:
    """The run that a REF names, with its rounds."""
    text = str(ref).strip()
    if number := re.fullmatch(r"(?:run:|#)?([0-9]{1,30})", text, re.IGNORECASE):
        return store.run(int(number[1]))
    if text.lower() == "latest":
        found = store.runs(Filter(), 1)
    elif job := re.fullmatch(r"job:([0-9]{1,30})", text, re.IGNORECASE):
        found = store.runs(Filter(job=int(job[1])), _NAMED + 1)
    elif text.lower().startswith("tag:"):
        found = store.runs(Filter(tags=parse_tags([text[4:]])), _NAMED + 1)
    else:
        raise InputError(f'"{text}" does not name a run; give a run id (17), job:5, tag:KEY=VALUE or latest')
    if not found:
        raise InputError(f'no run in {store.name} matches "{text}"; see what is there with: orch history')
    if len(found) > 1:
        ids = ", ".join(str(run.id) for run in found[:_NAMED]) + (", ..." if len(found) > _NAMED else "")
        raise InputError(f'"{text}" names several runs ({ids}); give the id of one')
    return store.run(found[0].id)


def model_name(store: Store, given: str) -> str:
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
