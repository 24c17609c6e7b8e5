"""ScatterND to known places, as PyTorch exports an assignment to a slice, turned into a gather."""

import math

import numpy as np

from orchestrator.compiler.graph.ir import Graph, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.graph.specs import Concat, Gather


def rewrite_scatters(graph: Graph) -> None:
    """For a GPU, where TVM writes one update after another."""
    rewrite(graph, {"ScatterND": _scatter})


def _scatter(r: Rewriter) -> str:
    """The updates follow the old rows in one table. Of several for one place, the last counts."""
    indices, shape = r.known(1), r.out_shape
    require(r.attrs.get("reduction", "none") == "none" and indices.size)
    outer, width = shape[: indices.shape[-1]], math.prod(shape[indices.shape[-1] :])
    places = np.ravel_multi_index(tuple(indices.reshape(-1, len(outer)).T), outer, mode="wrap")
    rows, count = math.prod(outer), places.size
    sources = np.arange(rows, dtype=np.int32)
    sources[places] = rows + np.arange(count)
    parts = r.reshape(r.x, (rows, width)), r.reshape(r.inputs[2], (count, width))
    table = r.emit(Concat(0), parts, (rows + count, width))
    return r.reshape(r.emit(Gather(0), [table, r.graph.constant(sources)], (rows, width)), shape)
