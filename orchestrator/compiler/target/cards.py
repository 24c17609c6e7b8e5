"""What is known of NVIDIA's architectures and cards without asking one."""

# From each architecture on: multiprocessors of a typical card, and KiB of shared memory for a block.
_ARCHITECTURES = {
    0: (24, 48),
    60: (56, 48),
    61: (24, 48),
    70: (80, 96),
    75: (40, 64),
    80: (108, 163),
    86: (72, 99),
    90: (132, 227),
    101: (84, 99),
}
_WITH_64_CORES = (60, 70, 72, 75, 80)  # in a multiprocessor; the others have 128
# From each architecture on: bytes that memory moves for each 128 multiply-adds, on its poorer cards.
_BANDWIDTHS = {0: 6.5, 86: 5.0, 89: 2.5, 90: 11.0, 101: 3.0}

# The capability and the multiprocessors of each card that needs no probe.
KNOWN = {
    "p4": (61, 20),
    "1080ti": (61, 28),
    "t4": (75, 40),
    "v100": (70, 80),
    "a100": (80, 108),
    "h100": (90, 132),
}


def typical(capability: int) -> tuple[int, int]:
    """The multiprocessors of an architecture's typical card, and the KiB of shared memory for a block."""
    return _ARCHITECTURES[max(first for first in _ARCHITECTURES if first <= capability)]


def bandwidth(capability: int) -> float:
    """Bytes from or to memory in a cycle, for each multiprocessor, taken to have 128 cores."""
    return _BANDWIDTHS[max(first for first in _BANDWIDTHS if first <= capability)]


def multiprocessors(capability: int, cores: object) -> int | None:
    """From the cores that a worker reports, as NVML does not count multiprocessors."""
    each = 64 if capability in _WITH_64_CORES else 128
    return cores // each if isinstance(cores, int) and cores > 0 and cores % each == 0 else None
