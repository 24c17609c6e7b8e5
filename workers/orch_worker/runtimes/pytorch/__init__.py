"""PyTorch as a baseline: an ONNX graph, run with the functions that a PyTorch model would call."""

from orch_worker.runtimes.pytorch.loaded import load

__all__ = ["load"]
