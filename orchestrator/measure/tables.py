"""Tells apart the columns of an output that holds scores or classes beside coordinates which dwarf them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orch_worker.sampling import Array

# Scores beside pixels: columns up to _SMALL, where the others are _GAP times as large and reach _LARGE.
_SMALL, _GAP, _LARGE = 4, 8, 16
_MAX_COLUMNS = 2048
_FEW_ROWS = 8  # in so few different rows, a column may be small by chance
_BOX = 4  # coordinates; a detector's table has more columns than these


@dataclass(frozen=True)
class Columns:
    """Each array has a value for each index along `axis`."""

    axis: int
    scores: Array
    whole: Array  # as classes are
    sizes: Array  # the root mean square, less any padding
    tops: Array


def column_axes(array: Array) -> list[int]:
    """Each axis along which a table, or a batch of them, may have its columns."""
    axes = (array.ndim - 1, array.ndim - 2) if array.ndim in (2, 3) else ()
    return [axis for axis in axes if 1 < array.shape[axis] <= _MAX_COLUMNS]


def tables(array: Array) -> Iterator[tuple[int, Array]]:
    """Each of those axes, with the finite values of its columns."""
    for axis in column_axes(array):
        table = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).astype(np.float64)
        yield axis, np.where(np.isfinite(table), table, 0)


def columns_of(array: Array, ranked: bool = False) -> Columns | None:
    """None if all its values are of one kind. A `ranked` output follows from a TopK or a suppression."""
    for axis, table in tables(array) if array.size else ():
        if (tops := np.abs(table).max(1)).max() < _LARGE:
            return None
        detections = ranked and axis == array.ndim - 1 and len(table) > _BOX
        sizes = np.sqrt(np.square(table).sum(1) / np.maximum(np.count_nonzero(table, axis=1), 1))
        whole = (table == np.round(table)).all(1) & (np.spacing(tops.astype(array.dtype)) < 0.01)
        small, large = ~whole & (sizes <= _SMALL), ~whole & (sizes > _SMALL)
        apart = small.any() and large.any() and sizes[large].min() >= _GAP * sizes[small].max()
        apart = apart and (
            (detections and small.sum() == 1) or len(np.unique(table[small].sum(0))) > _FEW_ROWS
        )
        if apart or detections:
            return Columns(axis, small & apart, whole, sizes, tops)
    return None
