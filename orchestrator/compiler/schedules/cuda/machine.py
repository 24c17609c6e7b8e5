"""The facts about a GPU that rules choose by. Most follow from the architecture."""

import re
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.compiler.graph.ir import BYTES, Array
from orchestrator.compiler.target import cards
from orchestrator.values import HALVES

MAX_THREADS = 1024  # in a block
PORTABLE_SHARED = 48 * 1024  # bytes of shared memory that a block can have on every card


@dataclass(frozen=True)
class Machine:
    capability: int  # 61 for sm_61
    processors: int
    shared: int  # bytes for a block, at most
    half: bool  # the precision is fp16 or bf16
    tf32: bool  # products may round their float32 inputs to ten bits of fraction
    portable: bool  # the code is PTX, which later architectures must be able to run

    @classmethod
    def of(cls, target: Any, precision: str = "fp32") -> "Machine":
        """`target` is from `resolve`, which puts in its keys what TVM has no option for."""
        keys = dict(str(key).partition("=")[::2] for key in target.keys)
        typical = cls.named(keys.get("arch") or str(target.attrs["arch"]), precision)
        return replace(typical, processors=int(keys.get("multiprocessors", typical.processors)))

    @classmethod
    def named(cls, arch: str, precision: str = "fp32") -> "Machine":
        capability = int(re.sub(r"\D", "", arch))
        processors, shared = cards.typical(capability)
        half, tf32 = precision in HALVES, precision == "tf32" and capability >= 80
        return cls(capability, processors, shared * 1024, half, tf32, arch.startswith("compute"))

    @property
    def hopper(self) -> bool:
        return self.capability == 90 and not self.portable

    @property
    def warpgroups(self) -> bool:
        """Whether they multiply floats."""
        return (self.half or self.tf32) and self.hopper

    @property
    def tensor_cores(self) -> bool:
        return self.half and self.capability >= 70

    def integers(self, weights: Array, stride: int) -> list[str]:
        """The types of activation that a product by these weights can take. `dp4a` came with sm_61."""
        return list(BYTES) if self.capability >= 61 and weights.min() >= -128 and weights.max() <= 127 else []

    @property
    def pool(self) -> int:
        """Bytes of shared memory for all the blocks on a multiprocessor."""
        return max(self.shared + 1024, 96 * 1024 if self.capability == 61 else 64 * 1024)

    @property
    def resident(self) -> int:
        """About as many threads as keep the card busy."""
        return self.processors * 1024

    def spreading(self, blocks: int) -> int:
        """Bytes of shared memory that keep a few long blocks evenly spread.

        From sm_90 on, blocks may start beside the kernel before, and would crowd onto the first free places.
        """
        each = ceil_div(blocks, self.processors)
        return self.pool // (each + 1) if self.capability >= 90 and each <= 3 else 0


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()
