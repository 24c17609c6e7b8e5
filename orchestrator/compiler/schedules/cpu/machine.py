"""The facts about a CPU that rules choose by. The number of cores is not one of them."""

from dataclasses import dataclass
from typing import Any

from tvm.target.codegen import target_has_features

MIN_TASKS = 16  # a kernel offers at least this many pieces of work, where its size allows
SERIAL_BELOW = 8192  # elements; less work than this is not worth waking the threads for


@dataclass(frozen=True)
class Machine:
    lanes: int  # floats in a vector register
    registers: int
    cache: int  # floats that a core can count on keeping in its second-level cache

    @classmethod
    def of(cls, target: Any, precision: str = "fp32") -> "Machine":
        if str(target.attrs.get("mtriple", "")).startswith(("aarch64", "arm64")):
            return NEON
        if target_has_features("avx512f", target):
            return AVX512
        return AVX2 if target_has_features("avx", target) else BASELINE


AVX512 = Machine(lanes=16, registers=32, cache=192 * 1024)
AVX2 = Machine(lanes=8, registers=16, cache=96 * 1024)
NEON = Machine(lanes=4, registers=32, cache=96 * 1024)
BASELINE = Machine(lanes=4, registers=16, cache=48 * 1024)
