"""PyTorch as a baseline: an exported program, or ONNX run with the functions that a model would call."""

from orch_worker.runtimes.pytorch.loaded import load, load_decoder

__all__ = ["load", "load_decoder"]
