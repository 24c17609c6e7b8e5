"""What a backend supplies: a layout, rules for kernels, and a schedule for TVM's own kernels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.ir import Array, Graph
from orchestrator.compiler.graph.plan import Plan
from orchestrator.compiler.graph.specs import WORD, Spec
from orchestrator.compiler.records import Options
from orchestrator.values import Origin

PrimFunc = Any  # TVM has no type annotations to check against


def in_words(matrices: Array, per_word: int) -> Array:
    """Integer weights of (..., depth, columns), with each `per_word` along the depth joined into an int32."""
    columns = np.ascontiguousarray(matrices.swapaxes(-1, -2), f"<i{WORD // per_word}")
    return columns.view("<i4").swapaxes(-1, -2)


@dataclass(frozen=True)
class Rule:
    """One way to compute a kind of kernel. All its functions are pure.

    Parameters are frozen dataclasses of plain numbers, so a search can vary and store them.
    """

    name: str
    choose: Callable[[Spec, Any], Any]  # (spec, machine) → parameters, or None if the rule does not suit
    emit: Callable[[Spec, Any], PrimFunc]  # (spec, parameters) → the kernel
    pack: Callable[[Spec, Any, Array], Array] | None = None  # weights → the order in which it reads them
    space: Callable[[Spec, Any], Iterable[Any]] | None = None  # parameters to search, promising ones first

    def candidates(self, spec: Spec, machine: Any) -> list[Any]:
        """Every set of parameters that is valid for `spec`, with the rule's own choice first."""
        chosen = self.choose(spec, machine)
        others = self.space(spec, machine) if self.space else ()
        return list(dict.fromkeys([*([] if chosen is None else [chosen]), *others]))


@dataclass(frozen=True)
class Option:
    """A graph pass that tuning may switch on or off for a model. Records know it by its name."""

    name: str
    run: Callable[[Graph], None]
    usual: bool = True

    def is_on(self, options: Options) -> bool:
        return options.get(self.name, self.usual)


Pass = Callable[[Graph], None] | Option


@dataclass(frozen=True)
class Backend:
    image_order: Shape  # the layout of (batch, channel, y, x), outermost axis first
    machine: Callable[[Any, str], Any]  # (TVM target, precision) → the facts that rules choose by
    rules: tuple[Rule, ...]  # the first that suits a spec gets it
    schedule_generic: Callable[[PrimFunc], tuple[PrimFunc, Origin]]
    tir_pipeline: str  # the name under which TVM knows the passes that lower these kernels
    finalize: Callable[[Any, Any], Any]  # (Relax module, TVM target) → the module with its memory planned
    # (machine, integer weights, stride) → the types of activation that their product takes, the best first
    integers: Callable[[Any, Array, int], Sequence[str]]
    # machine → the rows that a padded copy of a thin integer image joins, or 0 for no copy
    thin_rows: Callable[[Any], int] = lambda machine: 0
    adapt: Callable[[Plan, Any], Plan] = lambda plan, machine: plan  # may change how tensors are stored
    # machine → graph passes that make primitives which only this backend has rules for
    passes: Callable[[Any], Iterable[Pass]] = lambda machine: ()
    # (machine, batch) → the machine as both phases of a language model see it
    generating: Callable[[Any, int], Any] = lambda machine, batch: machine

    def select(self, spec: Spec, machine: Any) -> tuple[Rule, Any]:
        choices = ((rule, rule.choose(spec, machine)) for rule in self.rules)
        return next((rule, params) for rule, params in choices if params is not None)
