"""Seeded random graphs, in which layouts, views and fusion meet in ways that no one would write down."""

import numpy as np
import pytest

from tests.compiler.cases import Cases


def grow(c, tensors):
    """One more operator on a recent 4-D tensor. Returns its name and shape."""
    x, shape = c.pick(*tensors[-3:])
    axis, kind = c.integer(0, 3), c.integer(0, 12)

    def resized(extent, at=axis):
        return (*shape[:at], extent, *shape[at + 1 :])

    if kind == 0:
        perm = c.rng.permutation(4).tolist()
        return c.op("Transpose", x, perm=perm), tuple(shape[i] for i in perm)
    if kind == 1:
        shuffled = c.rng.permutation(shape)
        return c.op("Reshape", x, shuffled), tuple(shuffled.tolist())
    if kind == 2:
        start, step = c.integer(0, shape[axis] // 2), c.integer(1, 2)
        return c.op("Slice", x, [start], [999], [axis], [step]), resized(len(range(start, shape[axis], step)))
    if kind == 3:
        size, filters = c.pick(1, 3), c.pick(3, 17)
        weights = c.random(filters, shape[1], size, size) / np.float32(size * shape[1] ** 0.5)
        return c.op("Conv", x, weights, pads=[size // 2] * 4), resized(filters, 1)
    if kind == 4:
        right = c.pick(c.weights, c.input)(shape[3], 6)
        return c.op("Div", c.op("MatMul", x, right), float(shape[3])), resized(6, 3)
    if kind == 5:
        return c.op("Softmax", x, axis=axis), shape
    if kind == 6:
        return c.op("Sub", c.op("Tanh", x), c.op("ReduceMean", c.op("Abs", x), axes=[axis])), shape
    if kind == 7 and shape[axis] < 20:
        return c.op("Concat", x, c.op("Neg", x), axis=axis), resized(2 * shape[axis])
    if kind == 8:
        return c.op("MaxPool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 1]), shape
    if kind == 9:
        return c.op("Cos", x), shape  # through TVM's converter
    if kind == 10:
        return c.op("Mul", c.weights(*resized(1)), x), shape
    other = c.pick(*(name for name, same in tensors if same == shape))
    return c.op("Add", c.op("Sigmoid", other), x), shape


@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph_agrees_with_onnx_runtime(seed, tmp_path):
    c = Cases(seed)
    for _ in range(3):
        shape = tuple(c.pick(1, 2, 5, 9, 18) for _ in range(4))
        tensors = [(c.input(*shape), shape)]
        for _ in range(20):
            tensors.append(grow(c, tensors))
        c.expect(tensors[-1][0], *(c.pick(*tensors[1:])[0] for _ in range(4)))
    c.check(tmp_path)
