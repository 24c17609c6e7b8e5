"""From ONNX to a small graph of primitives, grouped into kernels. Nothing here imports TVM."""
