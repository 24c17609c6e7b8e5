"""Kernel times by the card's own clock: CUDA events between the kernels, through the driver library.

An event takes the card some microseconds, as long as a small kernel. So the calls also run with an event
after every eighth one. Eight single intervals hold seven events more than the group of the same kernels,
which gives the cost that is taken off each interval. The whole model's time has no part in it.
"""

import ctypes
import itertools
import statistics
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import Any

import tvm_ffi

from orch_worker.protocol import FaultError

Launch = Callable[[], None]
Intervals = Callable[[], list[float]]  # runs the launches, and gives the seconds from each event to the next

_CAPTURE_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_RECORD_EXTERNAL = 1  # CU_EVENT_RECORD_EXTERNAL: under capture, a node that stamps the time
_SHORT_MODEL_S = 1e-3  # the card could catch up with the host while a graph of it is being launched
_QUEUED_LAUNCHES = 128  # with their events, well within what the driver queues without blocking
_HOLD_US_PER_LAUNCH = 60
_HOLD_US = 500
_GROUP = 8  # from sm_90 on, several short kernels overlap, and an event stops that as well


class _Stream:
    """A stream in the context that TVM has made current. The process's end frees what it makes."""

    def __init__(self, device: Any) -> None:
        device.sync()
        self._library, self._device = ctypes.CDLL("libcuda.so.1"), device
        self.handle = self.make("cuStreamCreate", 0)

    def call(self, name: str, *args: Any) -> None:
        if status := self._library[name](*args):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(status, byref(text))
            raise FaultError("runtime", f"{name} failed with {(text.value or b'').decode() or status}")

    def make(self, name: str, *args: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, byref(handle), *args)
        return handle

    def events(self, count: int) -> list[c_void_p]:
        return [self.make("cuEventCreate", 0) for _ in range(count)]

    def current(self) -> Any:
        """A context within which TVM launches on this stream."""
        return tvm_ffi.use_raw_stream(self._device, self.handle.value)

    def intervals(self, events: Sequence[c_void_p]) -> list[float]:
        self.call("cuStreamSynchronize", self.handle)
        elapsed, seconds = ctypes.c_float(), []
        for start, end in itertools.pairwise(events):
            self.call("cuEventElapsedTime", byref(elapsed), start, end)
            seconds.append(elapsed.value / 1000)
        return seconds


def in_graph(calls: Sequence[Launch], device: Any, whole_s: float) -> Callable[[], list[list[float]]]:
    """A timer whose events are nodes of a CUDA graph, so the host has no part in the intervals."""
    stream = _Stream(device)

    def marked(groups: Sequence[Sequence[Launch]]) -> Intervals:
        events, graph = stream.events(len(groups) + 1), c_void_p()
        with stream.current():
            stream.call("cuStreamBeginCapture_v2", stream.handle, _CAPTURE_RELAXED)
            for group, event in zip([calls, *groups], events, strict=True):  # one inference leads in
                for launch in group:
                    launch()
                stream.call("cuEventRecordWithFlags", event, stream.handle, _RECORD_EXTERNAL)
            stream.call("cuStreamEndCapture", stream.handle, byref(graph))
        ready = stream.make("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))

        def intervals() -> list[float]:
            for _ in range(3 if whole_s < _SHORT_MODEL_S else 1):  # the events keep the last one's times
                stream.call("cuGraphLaunch", ready, stream.handle)
            return stream.intervals(events)

        return intervals

    return _passes(calls, marked)


def in_stream(calls: Sequence[Launch], device: Any) -> Callable[[], list[list[float]]]:
    """A timer for calls that cannot be captured. The stream sleeps until the host has queued a batch."""
    stream, usleep = _Stream(device), ctypes.cast(ctypes.CDLL(None).usleep, c_void_p)
    events = stream.events(_QUEUED_LAUNCHES + 1)

    def batch(groups: Sequence[Sequence[Launch]]) -> list[float]:
        hold_us = _HOLD_US + _HOLD_US_PER_LAUNCH * sum(map(len, groups))
        with stream.current():
            stream.call("cuLaunchHostFunc", stream.handle, usleep, c_void_p(hold_us))
            for group, event in zip([(), *groups], events, strict=False):
                for launch in group:
                    launch()
                stream.call("cuEventRecord", event, stream.handle)
        return stream.intervals(events[: len(groups) + 1])

    def marked(groups: Sequence[Sequence[Launch]]) -> Intervals:
        size = _QUEUED_LAUNCHES // len(groups[0])
        return lambda: [each for at in range(0, len(groups), size) for each in batch(groups[at : at + size])]

    return _passes(calls, marked)


def _passes(
    calls: Sequence[Launch], marked: Callable[[Sequence[Sequence[Launch]]], Intervals]
) -> Callable[[], list[list[float]]]:
    twice = [*calls, *calls]  # so that even a single call makes a group
    singles = marked([[launch] for launch in twice])
    groups = marked([twice[at : at + _GROUP] for at in range(0, len(twice), _GROUP)])

    def one_pass() -> list[list[float]]:
        seconds = without_events(singles(), groups())
        return [seconds[: len(calls)], seconds[len(calls) :]]

    return one_pass


def without_events(singles: Sequence[float], groups: Sequence[float]) -> list[float]:
    """`singles` less the cost of an event, given the intervals of the same calls in groups."""
    parts = [singles[at : at + _GROUP] for at in range(0, len(singles), _GROUP)]
    cost = statistics.median(
        (sum(part) - group) / (len(part) - 1) for part, group in zip(parts, groups, strict=True)
    )
    return [each - cost for each in singles]
