"""From a profile's calls and rounds to a figure for each kernel."""

from dataclasses import dataclass

from orchestrator.values import INTEGER, Cell, Kernel, Origin, Peak, Profile, calls_ms, most_saving


@dataclass(frozen=True)
class KernelTime:
    """A kernel's part in one inference, over all its calls."""

    name: str
    key: str
    origin: Origin | None  # None: the artifact does not describe this kernel
    operators: tuple[str, ...]
    shapes: str
    calls: int
    flops: int  # per call; 0 if unknown
    ms: float
    rounds_ms: tuple[float, ...]
    share: float  # of the sum of all kernels
    gflops: float | None
    of_peak: float | None


def kernel_times(profile: Profile) -> list[KernelTime]:
    """Each kernel's time in a profile, slowest first."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(profile.calls):
        places.setdefault(name, []).append(place)
    described = {kernel.name: kernel for kernel in profile.artifact.kernels}
    times, found = calls_ms(profile), []
    total = sum(times)
    for name, own in places.items():
        kernel, ms = described.get(name), sum(times[place] for place in own)
        flops = kernel.flops if kernel else 0
        gflops = flops * len(own) / ms / 1e6 if flops and ms else None
        found.append(
            KernelTime(
                name=name,
                key=kernel.key if kernel else "",
                origin=kernel.origin if kernel else None,
                operators=kernel.operators if kernel else (),
                shapes=kernel.shapes if kernel else "",
                calls=len(own),
                flops=flops,
                ms=ms,
                rounds_ms=tuple(sum(each.calls_ms[place] for place in own) for each in profile.rounds),
                share=ms / total if total else 0.0,
                gflops=gflops,
                of_peak=_of_peak(kernel, gflops, profile.peak) if kernel and gflops else None,
            )
        )
    return sorted(found, key=lambda each: -each.ms)


def _of_peak(kernel: Kernel, gflops: float, peak: Peak) -> float | None:
    """A kernel's rate over the peak. None if it is more than the kernel can reach, as the peak is then wrong.

    A measured peak is fp32's, which sets no limit to integers.
    """
    if not peak.gflops:
        return None
    unlimited = peak.source == "measured" and kernel.name.startswith(INTEGER)
    return gflops / peak.gflops if unlimited or gflops <= most_saving(kernel) * peak.gflops else None


@dataclass(frozen=True)
class Failure:
    cell: Cell
    code: str
    message: str
