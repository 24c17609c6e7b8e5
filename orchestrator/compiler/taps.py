"""Where a built model keeps its quantized tensors, so that they can be read between its kernels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import BYTES, Graph
from orchestrator.compiler.graph.plan import Launch, Plan
from orchestrator.compiler.key import kernel_key
from orchestrator.values import Kernel


@dataclass(frozen=True)
class Tap:
    """A tensor of 8 bits, in the result of one call of a kernel."""

    tensor: str
    dtype: str
    kernel: str  # its symbol
    call: int  # among that kernel's, from 0
    access: Access
    shift: int | None  # that was added to store it. None: its computed zero point was taken off


def taps_of(graph: Graph, plan: Plan, kernels: Sequence[Kernel], precision: str) -> list[Tap]:
    """Those of the plan whose kernels are among an artifact's, in the order of an inference."""
    calls, made = Counter[str](), dict[str, tuple[str, int]]()
    for step in plan.steps:
        if isinstance(step, Launch):
            key = kernel_key(step.spec, precision)
            made[step.out] = key, calls[key]
            calls[key] += 1
    symbols = {each.key: each.name for each in kernels if each.calls == calls[each.key]}
    taps = dict[str, Tap]()
    for name, view in plan.views.items():
        tensor, shift = graph.shifted.get(name, (name, 0))
        key, call = made.get(view.buffer, ("", 0))
        if graph.dtypes[tensor] in BYTES and key in symbols and view.access.size:
            taps.setdefault(tensor, Tap(tensor, graph.dtypes[tensor], symbols[key], call, view.access, shift))
    return list(taps.values())


def calls_of(taps: Sequence[Tap]) -> list[tuple[str, int]]:
    """The calls whose results hold these tensors."""
    return list(dict.fromkeys((tap.kernel, tap.call) for tap in taps))
