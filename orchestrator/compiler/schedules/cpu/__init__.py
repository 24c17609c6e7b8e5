"""The CPU backend. Images are channels-last, so that vectors run along channels."""

import math
from collections.abc import Iterator

from orchestrator.compiler.graph import layouts, logic, packing, transformers, volumes
from orchestrator.compiler.graph.attention import find_attention
from orchestrator.compiler.schedules.backend import Backend, Option, Pass, Rule
from orchestrator.compiler.schedules.cpu import (
    attention,
    caches,
    conv,
    generic,
    inner_product,
    lowering,
    maps,
    matmul,
    packed,
    rows,
    selections,
    strassen,
    window,
    winograd,
)
from orchestrator.compiler.schedules.cpu.machine import Machine


def _passes(machine: Machine | None) -> Iterator[Pass]:
    yield from (logic.rewrite_logic, volumes.rewrite_volumes)
    yield Option("fused_attention", find_attention)
    halves, step_rows = (machine.halves, machine.step_rows) if machine else ((), 0)
    yield packing.pack_weights(halves, math.inf, step_rows)
    yield Option("merged_products", transformers.merge_products, usual=False)
    yield Option("gathered_windows", layouts.gather_shuffled_rows, usual=False)
    yield layouts.fuse_past_views


BACKEND = Backend(
    image_order=(0, 2, 3, 1),
    machine=Machine.of,
    rules=(
        Rule("depthwise", window.choose_depthwise, window.emit, window.pack, window.space_depthwise),
        Rule("winograd", winograd.choose, winograd.emit, winograd.pack, winograd.space),
        Rule("conv", conv.choose, conv.emit, conv.pack, conv.space),
        Rule(
            "inner_product", inner_product.choose, inner_product.emit, inner_product.pack, inner_product.space
        ),
        Rule("matmul", matmul.choose, matmul.emit, matmul.pack, matmul.space),
        Rule("strassen", strassen.choose, strassen.emit, strassen.pack, strassen.space),
        Rule("packed", packed.choose, packed.emit, packed.pack, packed.space),
        Rule("attention", attention.choose, attention.emit, space=attention.space),
        Rule("pool", window.choose_pool, window.emit, space=window.space_pool),
        Rule("reduce", rows.choose_reduce, rows.emit),
        Rule("softmax", rows.choose_softmax, rows.emit),
        Rule("normalize", rows.choose_normalize, rows.emit),
        Rule("elementwise", maps.choose_map, maps.emit_map),
        Rule("concat", maps.choose_concat, maps.emit_concat),
        Rule("gather", maps.choose_gather, maps.emit_gather),
        Rule("select", selections.choose, selections.emit),
        Rule("append", caches.choose_append, caches.emit_append),
        Rule("attend", caches.choose_attend, caches.emit_attend),
    ),
    schedule_generic=generic.schedule,
    tir_pipeline=lowering.PIPELINE,
    finalize=lowering.finalize,
    integers=Machine.integers,
    passes=_passes,
    generating=Machine.generating,
)
