"""ResNets with torchvision's layout (the stride on the 3×3 convolution) and parameter names."""

from collections.abc import Callable

import onnx

from orchestrator.models.zoo.convnet import ConvNet, Features

Block = Callable[[ConvNet, Features, str, int, int], Features]
# Weak branches, whose ReLUs are mostly open, keep rounding errors from growing block by block.
_BRANCH_GAIN, _SHIFT = 0.3, 0.7


def resnet(name: str, block: Block, depths: tuple[int, ...]) -> onnx.ModelProto:
    net = ConvNet(name)
    x = net.max_pool(net.relu(net.conv_norm(net.image(), "conv1", "bn1", 64, 7, 2)))
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = block(net, x, f"layer{stage + 1}.{index}", 64 << stage, stride)
    return net.classifier(x, "fc")


def basic_block(net: ConvNet, x: Features, at: str, width: int, stride: int) -> Features:
    y = net.relu(net.conv_norm(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride, shift=_SHIFT))
    y = net.conv_norm(y, f"{at}.conv2", f"{at}.bn2", width, 3, gain=_BRANCH_GAIN)
    return _join(net, x, y, at, stride)


def bottleneck(net: ConvNet, x: Features, at: str, width: int, stride: int) -> Features:
    y = net.relu(net.conv_norm(x, f"{at}.conv1", f"{at}.bn1", width, 1, shift=_SHIFT))
    y = net.relu(net.conv_norm(y, f"{at}.conv2", f"{at}.bn2", width, 3, stride, shift=_SHIFT))
    y = net.conv_norm(y, f"{at}.conv3", f"{at}.bn3", 4 * width, 1, gain=_BRANCH_GAIN)
    return _join(net, x, y, at, stride)


def _join(net: ConvNet, x: Features, branch: Features, at: str, stride: int) -> Features:
    if stride != 1 or x.channels != branch.channels:
        x = net.conv_norm(x, f"{at}.downsample.0", f"{at}.downsample.1", branch.channels, 1, stride)
    return net.relu(net.add(branch, x))
