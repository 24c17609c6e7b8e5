"""A program on its device, called eagerly or replayed as a CUDA graph."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from orch_worker import sampling
from orch_worker.protocol import FaultError
from orch_worker.runtimes.pytorch import callables, graph
from orch_worker.runtimes.pytorch.decoder import StaticDecoder
from orch_worker.runtimes.pytorch.program import Placement
from orch_worker.sampling import Array, Setting

_CALLS_BEFORE_CAPTURE = 3  # cuDNN's autotuner and cuBLAS's set-up cannot run inside a capture


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error) and "ALLOC_FAILED" not in str(error):
            raise
        raise FaultError(
            "out_of_memory", "torch ran out of the card's memory; try a smaller --batch"
        ) from None


class OnCpu(sampling.HostTimed):
    def __init__(self, model: Path, inputs: Sequence[Array], place: Placement, setting: Setting) -> None:
        self._given = [torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in inputs]
        self._inputs = [tensor.to(place.device, copy=True) for tensor in self._given]
        compiles = setting.runtime == "torch-compile"
        if setting.program:
            self._forward = callables.exported(model, place.device)
        else:
            self._forward = callables.from_onnx(graph.read(model), self._inputs, place, traced=compiles)
        if compiles:
            self._forward = callables.compiled(self._forward, self._inputs, setting)
        self._outputs: Sequence[torch.Tensor] = []
        self.facts: dict[str, str | bool] = {
            "channels_last": place.channels_last,
            "compiled": compiles,
            "exported_program": setting.program,
        }

    def copy_in(self) -> None:
        for tensor, given in zip(self._inputs, self._given, strict=True):
            tensor.copy_(given)

    def run(self) -> None:
        self._launch()

    def copy_out(self) -> list[Array]:
        return [tensor.to("cpu", copy=True).numpy() for tensor in self._outputs]

    def _launch(self) -> None:
        with torch.inference_mode():
            self._outputs = self._forward(*self._inputs)


class OnCard(OnCpu):
    def __init__(self, model: Path, inputs: Sequence[Array], place: Placement, setting: Setting) -> None:
        facts = _set_up_card(setting)
        super().__init__(model, inputs, place, setting)
        self._step = _captured(self._launch) if facts["cuda_graph"] else self._launch
        self.facts |= facts

    def copy_in(self) -> None:
        super().copy_in()
        torch.cuda.synchronize()

    @_explained()
    def run(self) -> None:
        self._step()
        torch.cuda.synchronize()

    @_explained()
    def time(self, number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        """Time calls between CUDA events. As in Triton's `do_bench`, all are queued before any is read.

        From an idle card, each would also hold the launch of a graph, which TVM hides behind a first kernel.
        """
        flush = torch.empty(sampling.FLUSH_BYTES, dtype=torch.uint8, device="cuda") if cold else None
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeat)]
        for start, end in events:
            if flush is not None:
                flush.zero_()
            start.record()
            for _ in range(number):
                self._step()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1000 / number for start, end in events]


def _set_up_card(setting: Setting) -> dict[str, str | bool]:
    """Set what torch is allowed, and return that as facts."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = setting.precision == "tf32"
    return {
        "cuda": str(torch.version.cuda),
        "cudnn": _cudnn_version(),
        "cudnn_autotuner": True,
        "cuda_graph": setting.runtime != "torch-eager",
        "tf32": torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32,
    }


def _captured(launch: Callable[[], None]) -> Callable[[], None]:
    for _ in range(_CALLS_BEFORE_CAPTURE):
        launch()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        launch()
    _switch_contexts()
    replay: Callable[[], None] = captured.replay
    return replay


def _switch_contexts() -> None:
    """Make the card leave this context once, as a paired round's partner does.

    After work on a second stream, an H100 replays each kernel of a graph 0.4 µs slower until then. The
    warm-up keeps to the default stream, but a library may not. A card that allows one context is left alone.
    """
    driver, other = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if not driver.cuCtxCreate_v2(ctypes.byref(other), 0, 0):
        driver.cuCtxDestroy_v2(other)


@_explained()
def load(model: Path, inputs: Sequence[Array], setting: Setting) -> OnCpu:
    torch.set_num_threads(setting.threads)
    place = Placement("cuda" if setting.gpu else "cpu", setting.precision)
    if not setting.gpu:
        return OnCpu(model, inputs, place, setting)
    _require_card()
    return OnCard(model, inputs, place, setting)


@_explained()
def load_decoder(model: Path, inputs: Sequence[Array], setting: Setting) -> StaticDecoder:
    torch.set_num_threads(setting.threads)
    if not setting.gpu:
        return StaticDecoder(model, Placement("cpu"), setting, None)
    _require_card()
    facts, place = _set_up_card(setting), Placement("cuda", setting.precision)
    decoder = StaticDecoder(model, place, setting, _captured if facts["cuda_graph"] else None)
    decoder.facts |= facts
    return decoder


def _require_card() -> None:
    fix = "install a build for this card and driver, as `orch workers add --runtimes torch` does"
    fix += ", or for a Pascal card here: pip install torch==2.7.1 torchvision==0.22.1"
    if not (torch.cuda.is_available() and torch.backends.cudnn.is_available()):
        raise FaultError("cpu_fallback", f"torch {torch.__version__} cannot use the card; {fix}")
    try:
        torch.zeros(1, device="cuda").item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise FaultError(
            "unsupported", f"torch {torch.__version__} has no code for the card; {fix}"
        ) from None


def _cudnn_version() -> str:
    number = torch.backends.cudnn.version() or 0
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
