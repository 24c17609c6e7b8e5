"""The matrices of Winograd's method for short filters."""

from collections.abc import Sequence

import numpy as np

from orchestrator.compiler.graph.ir import Array


def interpolation(finite: Sequence[float], taps: int = 3) -> tuple[Array, Array, Array, Array]:
    """The transforms of (input, filter, output), by Lagrange interpolation at these points and at infinity.

    Last comes what each row of the filter's transform was divided by. A patch has as many inputs as
    there are points.
    """
    points, size = np.array(finite, np.float64), len(finite) + 2 - taps
    others = [np.delete(points, i) for i in range(len(points))]
    data = [[*np.poly(roots)[::-1], 0] for roots in others] + [list(np.poly(points)[::-1])]
    scales = np.array([np.prod(point - roots) for point, roots in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, taps, increasing=True) / scales[:, None], np.eye(taps)[-1]])
    results = np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]]).T
    return np.array(data), filters, results, np.append(scales, 1)


def transformed_filters(matrix: Array, weights: Array) -> Array:
    """(filters, channels, 3, 3) → (points, channels, filters)."""
    filters, channels = weights.shape[:2]
    points: Array = np.kron(matrix, matrix).astype(np.float32) @ weights.transpose(2, 3, 1, 0).reshape(9, -1)
    return points.reshape(-1, channels, filters)
