"""The CUDA backend. Images are channels-last, so that loads run along channels."""

from collections.abc import Iterator

from orchestrator.compiler.graph import layouts, logic, packing, scatters, transformers, volumes
from orchestrator.compiler.graph.attention import find_attention
from orchestrator.compiler.schedules.backend import Backend, Option, Pass, Rule
from orchestrator.compiler.schedules.cuda import (
    attention,
    caches,
    conv,
    generic,
    lowering,
    maps,
    matmul,
    packed,
    precision,
    rows,
    selections,
    vector,
    warpgroup,
    warpgroup_attention,
    window,
    winograd,
)
from orchestrator.compiler.schedules.cuda.machine import Machine


def _passes(machine: Machine | None) -> Iterator[Pass]:
    yield from (logic.rewrite_logic, volumes.rewrite_volumes, scatters.rewrite_scatters)
    yield from (transformers.find_rms_norms, transformers.find_rotary_embeddings)
    # Our attention cannot use Volta's tensor cores, and separate products can.
    volta = bool(machine and machine.tensor_cores and machine.capability < 75)
    yield Option("fused_attention", find_attention, usual=not volta)
    yield packing.pack_weights((), packing.FEW_ROWS)
    yield Option("merged_products", transformers.merge_products)
    yield Option("gathered_windows", layouts.gather_shuffled_rows)
    yield layouts.fuse_past_views
    warpgroups = bool(machine and machine.warpgroups)
    rows = 2 if machine and warpgroups and machine.half else 1
    yield Option("padded_image", layouts.pad_thin_images(rows), usual=warpgroups)


BACKEND = Backend(
    image_order=(0, 2, 3, 1),
    machine=Machine.of,
    rules=(
        Rule("depthwise", window.choose_depthwise, window.emit, window.pack, window.space_depthwise),
        Rule("vector", vector.choose, vector.emit, vector.pack, vector.space),
        Rule("warpgroup", warpgroup.choose, warpgroup.emit, warpgroup.pack, warpgroup.space),
        Rule(
            "warpgroup_attention",
            warpgroup_attention.choose,
            warpgroup_attention.emit,
            space=warpgroup_attention.space,
        ),
        Rule("attention", attention.choose, attention.emit, space=attention.space),
        Rule("winograd", winograd.choose, winograd.emit, winograd.pack, winograd.space),
        Rule("conv", conv.choose, conv.emit, conv.pack, conv.space),
        Rule("matmul", matmul.choose, matmul.emit, matmul.pack, matmul.space),
        Rule("packed", packed.choose, packed.emit, packed.pack, packed.space),
        Rule("pool", window.choose_pool, window.emit, space=window.space_pool),
        Rule("reduce", rows.choose_reduce, rows.emit, space=rows.space_reduce),
        Rule("softmax", rows.choose_softmax, rows.emit, space=rows.space_softmax),
        Rule("normalize", rows.choose_normalize, rows.emit, space=rows.space_normalize),
        Rule("elementwise", maps.choose_map, maps.emit_map),
        Rule("concat", maps.choose_concat, maps.emit_concat),
        Rule("gather", maps.choose_gather, maps.emit_gather),
        Rule("pad", maps.choose_pad, maps.emit_pad),
        Rule("select", selections.choose, selections.emit),
        Rule("append", caches.choose_append, caches.emit_append),
        Rule("attend", caches.choose_attend, caches.emit_attend),
    ),
    schedule_generic=generic.schedule,
    tir_pipeline=lowering.PIPELINE,
    integers=Machine.integers,
    thin_rows=lambda machine: 2 if machine.hopper else 1,  # the copy engine steps by 16 bytes, two pixels
    adapt=precision.narrowed,
    passes=_passes,
    finalize=lowering.finalize,
)
