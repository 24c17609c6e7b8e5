"""ONNX's operators as torch functions. A function's keywords are its operator's attributes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orch_worker.runtimes.pytorch import language, recurrent, windows

Ints = Sequence[int]

TYPES = {
    **{1: torch.float32, 10: torch.float16, 16: torch.bfloat16, 11: torch.float64, 9: torch.bool},
    **{2: torch.uint8, 3: torch.int8, 5: torch.int16, 6: torch.int32, 7: torch.int64},
}


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, False, 0.0, epsilon)


def _layer_norm(
    x: Tensor, *affine: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[axis:]
    return F.layer_norm(x, shape, *(t if t is None else t.expand(shape) for t in affine), eps=epsilon)


def _gemm(
    a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    if c is None:
        return a @ b if alpha == 1 else a @ b * alpha
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _softmax(function: Callable[..., Tensor], x: Tensor, axis: int = -1, flattened: bool = False) -> Tensor:
    return function(x.flatten(axis), -1).reshape(x.shape) if flattened else function(x, axis)


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if noop_with_empty_axes and not axes:
        return x
    return function(x, dim=list(axes or range(x.ndim)), keepdim=bool(keepdims)).to(x.dtype)


def _product(x: Tensor, dim: Ints, keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def _clip(x: Tensor, min: float = -math.inf, max: float = math.inf, inplace: bool = False) -> Tensor:
    limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
    low, high = min if min > limits.min else limits.min, max if max < limits.max else limits.max
    return x.clamp_(low, high) if inplace else x.clamp(low, high)


def _reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def _expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(np.broadcast_shapes(tuple(x.shape), tuple(shape)))


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardsigmoid(x) if (round(alpha * 6, 5), beta) == (1, 0.5) else (x * alpha + beta).clamp_(0, 1)


def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        size = x.shape[axis]
        start, end, step = slice(max(start, -size), end, step).indices(size)
        if step < 0:  # torch's slices only go forward
            x, start, end, step = x.flip(axis), size - 1 - start, size - 1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _split(x: Tensor, num_outputs: int, axis: int = 0, split: Ints = ()) -> Sequence[Tensor]:
    return x.split(split or math.ceil(x.shape[axis] / num_outputs), axis)


def _pad(x: Tensor, pads: Ints, value: float = 0, axes: Ints = (), mode: str = "constant") -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for at, axis in enumerate(axes or range(x.ndim)):
        before[axis], after[axis] = pads[at], pads[at + len(pads) // 2]
    if mode == "constant":
        return windows.padded(x, before, after, value)
    if any(before[:2] + after[:2]):
        raise NotImplementedError(f"{mode} padding of the first two axes")
    kind = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[mode]
    return windows.padded(x, before[2:], after[2:], mode=kind)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def _arg(
    function: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


def _cumsum(x: Tensor, axis: int, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if reverse:
        return _cumsum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return x.cumsum(axis, dtype=x.dtype)


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.unbind(-1))]


def _constant(**given: Any) -> Tensor:
    (value,) = given.values()
    return torch.as_tensor(value)


def _filled(sizes: Tensor, value: Tensor | None = None) -> Tensor:
    shape = sizes.tolist()
    return torch.zeros(shape) if value is None else torch.full(shape, value.item(), dtype=value.dtype)


def _chain(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *tensors: functools.reduce(function, tensors)


_SAME_NAME = "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Round Sigmoid Sign Sin Sqrt Tanh MatMul Where"
_REDUCTIONS = {
    "ReduceL2": torch.linalg.vector_norm,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceProd": _product,
    "ReduceSum": torch.sum,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    **{name: functools.partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "Add": lambda a, b, inplace=False: a.add_(b) if inplace else a + b,
    "And": torch.logical_and,
    "ArgMax": functools.partial(_arg, torch.argmax),
    "ArgMin": functools.partial(_arg, torch.argmin),
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to, saturate=1: x.to(TYPES[to]),
    "Clip": _clip,
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "CumSum": _cumsum,
    "DepthToSpace": _depth_to_space,
    "Div": lambda a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"),
    "Dropout": lambda x, *_, **__: x,
    "Einsum": lambda *tensors, equation: torch.einsum(equation, *tensors),
    "Elu": F.elu,
    "Equal": torch.eq,
    "Expand": _expand,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices % x.shape[axis]),
    "GatherND": _gather_nd,
    "Gelu": F.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: F.instance_norm(x, weight=w, bias=b, eps=epsilon),
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "LogSoftmax": functools.partial(_softmax, torch.log_softmax),
    "Max": _chain(torch.maximum),
    "MaxPool": windows.max_pool,
    "Min": _chain(torch.minimum),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pad": _pad,
    "Pow": lambda x, exponent: torch.pow(x, exponent).to(x.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Range": lambda start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
    "Relu": F.relu,
    "Reshape": _reshape,
    "Resize": windows.resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice": _slice,
    "Softmax": functools.partial(_softmax, torch.softmax),
    "Softplus": F.softplus,
    "Split": _split,
    "Squeeze": lambda x, axes=(): x.squeeze(axes) if axes else x.squeeze(),
    "Sub": torch.sub,
    "Sum": _chain(torch.add),
    "Tile": lambda x, repeats: x.repeat(repeats),
    "Transpose": lambda x, perm=(): x.permute(list(perm or reversed(range(x.ndim)))),
    "Trilu": lambda x, k=0, upper=1: x.triu(k) if upper else x.tril(k),
    "Unsqueeze": _unsqueeze,
    **language.OPERATORS,
    **recurrent.OPERATORS,
    # What patterns.py makes.
    "torch.attention": F.scaled_dot_product_attention,
    "torch.linear": F.linear,
    "torch.silu": F.silu,
}

# The inputs after the first that torch takes as Python values, so they must be known at load.
# Earlier opsets have them as attributes of these names.
SETTLED = {
    **dict.fromkeys([*_REDUCTIONS, "Squeeze", "Unsqueeze"], ("axes",)),
    "Clip": ("min", "max"),
    "CumSum": ("axis",),
    "Expand": ("shape",),
    "Pad": ("pads", "value", "axes"),
    "Reshape": ("shape",),
    "Resize": ("roi", "scales", "sizes"),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Tile": ("repeats",),
    "Trilu": ("k",),
}
SCALARS = {"min", "max", "axis", "value", "k"}
