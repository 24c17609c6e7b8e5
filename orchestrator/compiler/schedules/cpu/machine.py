"""The facts about a CPU that rules choose by. The number of cores is not one of them."""

from dataclasses import dataclass, replace
from typing import Any

from tvm.target.codegen import target_has_features

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.target.targets import ZEN

MIN_TASKS = 16  # a kernel offers at least this many pieces of work, where its size allows
SERIAL_BELOW = 8192  # elements; less work than this is not worth waking the threads for
_XEON_PASS_ROWS = 256  # its cores multiply quickly, and each gets little from the last-level cache
_TEMPORARIES = {"pmaddwd": 1, "pmaddubsw": 2, "portable": 4}  # registers that a dot product needs for itself


@dataclass(frozen=True)
class Machine:
    lanes: int  # floats in a vector register
    registers: int
    cache: int  # floats that a core can count on keeping in its second-level cache
    dots: tuple[tuple[str, str, int], ...] = ()  # of integers, the best first: (type, name in DOTS, lanes)
    dot: str | None = None  # the one that the kernel in hand uses
    halves: tuple[str, ...] = ("bfloat16", "float16")  # the types that it widens to floats quickly
    spare_adders: bool = False  # it adds vectors of 16 lanes while it multiplies others, as from Zen 4 on
    pass_rows: int = 0  # the rows that hide a pass over weights beyond its cache, or 0 if a few do
    step_rows: int = 0  # for a language model, the rows of a step's products, whose weights the prompt shares

    @classmethod
    def of(cls, target: Any, precision: str = "fp32") -> "Machine":
        def has(*features: str) -> bool:
            return any(target_has_features(each, target) for each in features)

        if str(target.attrs.get("mtriple", "")).startswith(("aarch64", "arm64")):
            return replace(NEON, dots=(("int8", "sdot", 4),) * has("dotprod") + (("int16", "portable", 4),))
        machine = AVX512 if has("avx512f") else AVX2 if has("avx") else BASELINE
        machine = machine if has("f16c") else replace(machine, halves=("bfloat16",))
        is_zen = has("sse4a") or target.attrs.get("model") == ZEN
        if has("avx512f"):
            machine = replace(machine, spare_adders=is_zen, pass_rows=0 if is_zen else _XEON_PASS_ROWS)
        lanes = 16 if has("avx512bw") else 8 if has("avx2") else 4
        vnni = has("avx512vnni") or (has("avxvnni") and lanes == 8)
        halves = ("int16", "pmaddwd" if has("sse2") else "portable", lanes)
        return replace(
            machine, dots=(("uint8", "vpdpbusd" if vnni else "pmaddubsw", lanes),) * has("ssse3") + (halves,)
        )

    def integers(self, weights: Array, stride: int) -> list[str]:
        """The types of activation that a product by these weights is exact with, the fastest first."""
        low, high = weights.min(), weights.max()
        for_winograd = weights.shape[2:] == (3, 3) and stride == 1 and min(weights.shape[:2]) >= 32
        suits = {"pmaddubsw": low >= -64 and high <= 64 and not for_winograd}
        return [t for t, dot, _ in self.dots if t == "int16" or suits.get(dot, low >= -128 and high <= 127)]

    def generating(self, batch: int) -> "Machine":
        return replace(self, step_rows=batch)

    def searching(self) -> "Machine":
        """As a rule's space sees it. That keeps the blocks that fit the cache, which stored records name."""
        return replace(self, pass_rows=0)

    def multiplying(self, dtype: str) -> "Machine":
        """As the tiles of a product see it, for inputs of this type."""
        for taken, dot, lanes in self.dots:
            if taken == dtype:
                registers = self.registers - _TEMPORARIES.get(dot, 0)
                # An integer target does not tell a Xeon from a Zen.
                return replace(self, dot=dot, lanes=lanes, registers=registers, pass_rows=0)
        return self


AVX512 = Machine(lanes=16, registers=32, cache=192 * 1024)
AVX2 = Machine(lanes=8, registers=16, cache=96 * 1024)
NEON = Machine(lanes=4, registers=32, cache=96 * 1024)
BASELINE = Machine(lanes=4, registers=16, cache=48 * 1024)
