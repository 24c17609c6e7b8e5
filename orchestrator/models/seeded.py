"""Random numbers that are the same on every machine.

NumPy promises a stable stream only for raw bits, not for its distributions, and libm's functions differ
in their last digit. So everything here is made from raw bits with exactly rounded arithmetic.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray


def _bits(seed: str, shape: tuple[int, ...], word: str) -> NDArray[np.generic]:
    count = math.prod(shape)
    generator = np.random.PCG64(int.from_bytes(hashlib.sha256(seed.encode()).digest()))
    raw = generator.random_raw(count * np.dtype(word).itemsize // 8 + 1)
    return raw.astype("<u8", copy=False).view(word)[:count].reshape(shape)


def uniform(
    seed: str, shape: tuple[int, ...], std: float, mean: float = 0.0, centre: tuple[int, ...] = ()
) -> NDArray[np.float32]:
    """Evenly spread values. Along the axes in `centre`, their sample mean is `mean` too."""
    steps = _bits(seed, shape, "<i2")
    values = steps.astype(np.float32)
    if centre:
        count = math.prod(shape[axis] for axis in centre)
        values -= (steps.sum(axis=centre, keepdims=True, dtype=np.int64) / count).astype(np.float32)
    values *= np.float32(std * math.sqrt(3) / 2**15)
    values += np.float32(mean)
    return values


def integers(seed: str, shape: tuple[int, ...], limit: int) -> NDArray[np.uint32]:
    """Values from 0 up to, but not including, `limit`."""
    values = _bits(seed, shape, "<u4").astype(np.uint32)
    values %= np.uint32(min(limit, 2**32 - 1))
    return values
