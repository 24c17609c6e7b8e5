"""A library that is measured as it came, and whether it suits a device."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orch_worker.protocol import FaultError
from orchestrator.compiler.target import targets
from orchestrator.compiler.target.triples import arch_of, system_of
from orchestrator.measure.check import Bounds
from orchestrator.measure.values import Reference
from orchestrator.models.source import Source
from orchestrator.values import Artifact, Blob, RunWarning, Target

if TYPE_CHECKING:
    from orchestrator.deploy.manifest import Manifest


_X86_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")


@dataclass(frozen=True)
class Prebuilt:
    artifact: Artifact
    expected: Blob | None
    expected_from: str  # what made the expected outputs, or why there are none
    warnings: tuple[RunWarning, ...] = ()
    bounds: tuple[Bounds, ...] = ()  # as its folder has them

    def reference(self) -> Reference:
        outputs = self.expected.path if self.expected else None
        fix = "for a checked run, submit the model itself"
        return Reference(outputs, self.expected_from, fix, self.bounds)

    def for_device(self, target: Target) -> Artifact:
        """The artifact for a device with this target. Raises FaultError if the device cannot run it."""
        if misfit := find_misfit(self.artifact.target, target):
            fix = "choose another with --devices, or build it for this one"
            raise FaultError(
                "wrong_target", "the library is for {} and the device is {}; ".format(*misfit) + fix
            )
        return self.artifact


def target_from(table: dict[str, Any]) -> Target:
    return Target(json.dumps(table, sort_keys=True, separators=(",", ":")))


def find_misfit(built: Target, device: Target) -> tuple[str, str] | None:
    """What differs, in words. What either target leaves unsaid is left to the worker."""
    kinds = targets.kind_of(built), targets.kind_of(device)
    if kinds[0] != kinds[1]:
        ours, theirs = ("a CPU" if kind == "llvm" else f"a GPU ({kind})" for kind in kinds)
        return ours, theirs
    tables = json.loads(built.spec), json.loads(device.spec)
    triples = targets.stated_triple(built), targets.stated_triple(device)
    if all(triples):
        ours, theirs = (f"{arch_of(each)} {system_of(each)}" for each in triples)
        # A library that names no C library may be for Linux or for Android.
        either = triples[0].endswith("-linux") and theirs == f"{arch_of(triples[0])} Android"
        if ours != theirs and not either:
            return ours, theirs
    ours, theirs = (table.get("host", table).get("mcpu", "") for table in tables)
    if {ours, theirs} <= set(_X86_LEVELS) and _X86_LEVELS.index(ours) > _X86_LEVELS.index(theirs):
        return ours, theirs
    needed = {name for _, name in targets.DOT_PRODUCTS.values()} & {*tables[0].get("mattr", ())}
    if theirs in targets.DOT_PRODUCTS and not needed <= {*tables[1].get("mattr", ())}:
        return targets.describe(built), targets.describe(device)
    ours, theirs = (table.get("arch", "") for table in tables)
    return None if _card_runs(ours, theirs) else (ours, theirs)


def _card_runs(code: str, card: str) -> bool:
    """Whether a card runs the code: a cubin on later cards of its generation, PTX on any later card.

    Code for an architecture that ends in "a" runs on that one alone.
    """
    built, actual = re.fullmatch(r"(sm|compute)_(\d+)[af]?", code), re.fullmatch(r"sm_(\d+)[af]?", card)
    if not (built and actual):
        return True
    wanted, has = int(built[2]), int(actual[1])
    if code.endswith("a"):
        return wanted == has
    return wanted <= has and (built[1] == "compute" or wanted // 10 == has // 10)


@dataclass(frozen=True, kw_only=True)
class Library(Source):
    """A compiled library as a Source. It has no graph: `skeleton` and `weights` are the library itself."""

    file: Blob
    artifact: Artifact
    precision: str
    detached: tuple[str, ...] = ()  # the inputs that are weights
    folder: Path | None = None
    manifest: "Manifest | None" = None
