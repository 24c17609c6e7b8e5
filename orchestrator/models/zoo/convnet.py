"""The layers of the image models.

With plain random weights, a deep network gives nearly the same output for every input, and an output check
then proves little. So each filter sums to zero, which removes what all inputs have in common, and is scaled
by an estimate of its input's variance, which keeps activations near 1 at every depth.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import onnx

from orchestrator.models.zoo.builder import Builder

CLASSES = 1000


@dataclass(frozen=True)
class Features:
    """A tensor, with estimates of the mean and variance of its values."""

    name: str
    channels: int
    mean: float
    variance: float


class ConvNet(Builder):
    def image(self) -> Features:
        return Features(self.input("input", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224]), 3, 0.0, 1.0)

    def conv_norm(
        self,
        x: Features,
        conv: str,
        norm: str,
        channels: int,
        kernel: int,
        stride: int = 1,
        *,
        depthwise: bool = False,
        gain: float = 1.0,
        shift: float = 0.0,
    ) -> Features:
        """Conv and BatchNormalization, whose result has about the deviation `gain` and the mean `shift`."""
        depth = 1 if depthwise else x.channels
        std = 1 / math.sqrt(depth * kernel * kernel * x.variance)
        centre = (2, 3) if depthwise else (1,) if x.mean else ()
        y = self.node(
            "Conv",
            x.name,
            self.weight(f"{conv}.weight", (channels, depth, kernel, kernel), std, centre=centre),
            dilations=[1, 1],
            group=x.channels // depth,
            kernel_shape=[kernel] * 2,
            pads=[kernel // 2] * 4,
            strides=[stride] * 2,
        )
        y = self.node(
            "BatchNormalization",
            y,
            self.weight(f"{norm}.weight", (channels,), 0.1 * gain, gain),
            self.weight(f"{norm}.bias", (channels,), 0.05 * gain, shift),
            self.weight(f"{norm}.running_mean", (channels,), 0.05),
            self.weight(f"{norm}.running_var", (channels,), 0.1, 1.0),
            epsilon=1e-5,
            momentum=0.9,
        )
        return Features(y, channels, shift, gain * gain)

    def relu(self, x: Features) -> Features:
        return _rectified(x, self.node("Relu", x.name))

    def relu6(self, x: Features) -> Features:
        limits = self.constant(0, "float32"), self.constant(6, "float32")
        return _rectified(x, self.node("Clip", x.name, *limits))

    def add(self, a: Features, b: Features) -> Features:
        return Features(
            self.node("Add", a.name, b.name), a.channels, a.mean + b.mean, a.variance + b.variance
        )

    def max_pool(self, x: Features) -> Features:
        y = self.node("MaxPool", x.name, ceil_mode=0, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        return replace(x, name=y, mean=x.mean + 1.1)

    def classifier(self, x: Features, name: str) -> onnx.ModelProto:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x.name), axis=1)
        std = 4 / math.sqrt(x.channels * x.variance)  # pooling has averaged most of the variance away
        weight = self.weight(f"{name}.weight", (CLASSES, x.channels), std, centre=(1,))
        bias = self.weight(f"{name}.bias", (CLASSES,), 0.1)
        self.node("Gemm", pooled, weight, bias, alpha=1.0, beta=1.0, transB=1)
        self.output("output", ["batch", CLASSES])
        return self.model


def _rectified(x: Features, name: str) -> Features:
    """The moments of max(x, 0) for a normal x, rounded so that libm's last digit cannot matter."""
    std = math.sqrt(x.variance)
    above, density = NormalDist().cdf(x.mean / std), NormalDist().pdf(x.mean / std)
    mean = x.mean * above + std * density
    square = (x.mean * x.mean + x.variance) * above + x.mean * std * density
    return Features(name, x.channels, round(mean, 3), round(square - mean * mean, 3))
