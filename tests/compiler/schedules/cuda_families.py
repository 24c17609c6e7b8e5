"""Cases for fused attention, the layers around it, logic, volumes, and Hopper's products."""

import numpy as np
from onnx import TensorProto

LOWEST = np.finfo(np.float32).min


def attend(c, source, queries=37, keys=45, size=16, value_size=16, heads=2, step=None, guard=False, groups=1):
    """Attention as exporters spell it. `source` makes each input, and `step` changes the scaled scores."""

    def shared(*shape):
        if groups == 1:
            return source(2, heads, *shape)
        repeated = c.op("Expand", source(2, heads // groups, 1, *shape), [1, 1, groups, 1, 1])
        return c.op("Reshape", repeated, [2, heads, *shape])

    query = c.op("Mul", source(2, heads, queries, size), size**-0.25)
    key = c.op("Transpose", shared(keys, size), perm=[0, 1, 3, 2])
    scores = c.op("Div", c.op("MatMul", query, key), size**0.25)
    weights = c.op("Softmax", step(scores) if step else scores)
    if guard:
        weights = c.op("Where", c.op("IsNaN", weights), 0.0, weights)
    return c.op("MatMul", weights, shared(keys, value_size))


def causal(queries, keys):
    return np.tri(queries, keys, keys - queries, dtype=bool)


def attentions(c, source=None):
    padding = np.zeros((2, 1, 1, 45), np.float32)
    padding[0, ..., 11:] = padding[1] = LOWEST
    allowed = c.random(2, 1, 37, 45) > 0
    allowed[0, 0, 5] = allowed[1, 0, 7, :40] = False
    hidden = np.where(causal(37, 45), 0, LOWEST).astype(np.float32)
    cases = {
        "plain": {"queries": 70, "keys": 150, "size": 64, "value_size": 64},
        "odd sizes": {"size": 10, "value_size": 7},
        "wide": {"size": 40, "value_size": 136, "heads": 1},
        "padding": {"step": lambda s: c.op("Add", s, c.given(padding))},
        "empty rows": {"step": lambda s: c.op("Where", c.given(allowed), s, -np.inf), "guard": True},
        "capped": {"step": lambda s: c.op("Mul", c.op("Tanh", s), 3.0)},
        "cache and bias": {"step": lambda s: c.op("Add", c.op("Add", s, c.weights(2, 37, 45)), hidden)},
        "causal groups": {
            **{"queries": 140, "keys": 140, "size": 64, "value_size": 64, "heads": 4, "groups": 2},
            "step": lambda s: c.op("Where", causal(140, 140), s, -np.inf),
        },
    }
    for note, options in cases.items():
        c.expect(attend(c, source or c.input, **options), note=note)


def half_attentions(c):
    """With inputs that another kernel writes, so that under fp16 they are halves."""

    def source(*shape):
        return c.op("Neg", c.input(*shape))

    attentions(c, source)
    c.expect(attend(c, source, 70, 90, 256, 256), note="widest")
    c.expect(attend(c, source, 150, 300, 32, 32, heads=210), note="several bands to a block")
    c.expect(attend(c, source, 300, 700, 128, 128, 1, lambda s: c.op("Where", causal(300, 700), s, -np.inf)))


def rms_norm(c, x, width):
    mean = c.op("ReduceMean", c.op("Pow", x, 2.0), [-1])
    factor = c.op("Reciprocal", c.op("Sqrt", c.op("Add", mean, 1e-6)))
    return c.op("Mul", c.weights(width), c.op("Mul", x, factor))


def dense(c, x, depth, columns):
    product = c.op("MatMul", x, c.random(depth, columns) / np.float32(depth**0.5))
    return c.op("Add", product, c.random(columns) / 4)


def decoder(c, tokens=70, size=64):
    """A layer with RMS norms, rotary embedding, causal attention and a gated feed-forward part."""
    width, angles = 2 * size, c.random(tokens, size)
    x = c.input(1, tokens, width)
    normal = c.op("Mul", rms_norm(c, x, width), 0.5)

    def heads():
        split = c.op("Reshape", dense(c, normal, width, width), [1, tokens, 2, size])
        return c.op("Transpose", split, perm=[0, 2, 1, 3])

    def rotated(y):
        low, high = (c.op("Slice", y, [at], [at + size // 2], [3]) for at in (0, size // 2))
        turned = c.op("Concat", c.op("Neg", high), low, axis=-1)
        return c.op("Add", c.op("Mul", y, np.cos(angles)), c.op("Mul", turned, np.sin(angles)))

    scores = c.op("MatMul", rotated(heads()), c.op("Transpose", rotated(heads()), perm=[0, 1, 3, 2]))
    mask = np.where(causal(tokens, tokens), 0, LOWEST).astype(np.float32)
    mixed = c.op("MatMul", c.op("Softmax", c.op("Add", c.op("Mul", scores, size**-0.5), mask)), heads())
    joined = c.op("Reshape", c.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, tokens, width])
    x = c.op("Add", x, dense(c, joined, width, width))
    normal = rms_norm(c, x, width)
    gate = dense(c, normal, width, 72)
    gated = c.op("Mul", c.op("Mul", gate, c.op("Sigmoid", gate)), dense(c, normal, width, 72))
    c.expect(c.op("Add", x, dense(c, gated, 72, width)))


def shifted_windows(c):
    """Tokens rolled and cut into windows, as Swin does, and put back."""
    x = c.op("LayerNormalization", c.input(2, 4, 6, 16), c.weights(16))
    rolled = c.op("Concat", c.op("Slice", x, [1], [4], [1]), c.op("Slice", x, [0], [1], [1]), axis=1)
    windows = c.op("Transpose", c.op("Reshape", rolled, [2, 2, 2, 2, 3, 16]), perm=[0, 1, 3, 2, 4, 5])
    y = c.op("Gelu", dense(c, c.op("Reshape", windows, [8, 6, 16]), 16, 16))
    back = c.op("Transpose", c.op("Reshape", y, [2, 2, 2, 2, 3, 16]), perm=[0, 1, 3, 2, 4, 5])
    c.expect(c.op("Add", x, c.op("Reshape", back, [2, 4, 6, 16])))
    planes = c.op("Transpose", dense(c, x, 16, 8), perm=[0, 3, 1, 2])
    c.expect(c.op("Add", c.op("Mul", planes, c.weights(8, 1, 1)), c.input(2, 8, 4, 6)))


def logic(c):
    a, b = c.op("Relu", c.input(5, 12)), c.op("Relu", c.input(12))
    tests = [c.op(kind, a, b) for kind in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")]
    flags = c.given(c.random(5, 1) > 0)
    tests += [c.op(kind, test, flags) for kind, test in zip(("And", "Or", "Xor"), tests, strict=False)]
    c.expect(c.op("Not", tests[0]), c.op("IsNaN", c.op("Div", a, b)), c.op("Cast", a, to=TensorProto.BOOL))
    c.expect(*(c.op("Where", test, a, c.op("Neg", b)) for test in tests))
    counts = c.given(np.arange(-30, 30).reshape(5, 12))
    c.expect(*(c.op("Add", c.op("Cast", each, to=TensorProto.FLOAT), a) for each in (counts, flags)))


def volumes(c):
    x = c.op(
        "Relu", c.op("Conv", c.input(2, 3, 5, 9, 8), c.weights(8, 3, 3, 3, 2), c.weights(8), pads=[1] * 6)
    )
    options = {"strides": [2, 1, 3], "dilations": [2, 2, 1], "pads": [2, 0, 1, 0, 1, 0]}
    c.expect(c.op("Conv", x, c.weights(5, 8, 2, 2, 3), **options))
    c.expect(c.op("Conv", x, c.weights(4, 8, 1, 1, 1), strides=[2] * 3))
    c.expect(c.op("Conv", c.input(1, 2, 1, 4, 4), c.weights(3, 2, 2, 1, 1), pads=[1, 0, 0, 1, 0, 0]))
    c.expect(c.op("Conv", x, c.weights(8, 1, 3, 2, 3), c.weights(8), group=8, auto_pad="SAME_LOWER"))
    window = {"kernel_shape": [3, 2, 3], "strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 1], "ceil_mode": 1}
    c.expect(c.op("MaxPool", x, dilations=[2, 1, 1], **window))
    c.expect(*(c.op("AveragePool", x, count_include_pad=n, **window) for n in (0, 1)))


def half_products(c):
    """Products by weights whose inputs another kernel writes, so that under fp16 they are halves."""

    def conv(x, filters, channels, size, **options):
        weights = c.random(filters, channels, *size) / np.float32((size[0] * size[1] * channels) ** 0.5)
        return c.op("Conv", x, weights, c.weights(filters), **options)

    for rows, depth, columns in ((1, 520, 36), (333, 72, 264), (50, 2048, 128), (19000, 40, 200)):
        x = c.op("Relu", c.input(rows, depth))
        c.expect(c.op("Add", dense(c, x, depth, columns), c.input(rows, columns)), note=f"{rows} rows")
    x = c.op("Gelu", dense(c, c.op("Neg", c.input(2100, 136)), 136, 1096))
    c.expect(dense(c, x, 1096, 72), note="gelu")
    for batch, channels, side, filters, size, options in (
        (3, 24, 13, 40, (3, 3), {"pads": [1] * 4}),
        (2, 136, 17, 72, (3, 2), {"pads": [0, 1, 2, 0], "strides": [2, 3]}),
        (1, 512, 7, 64, (3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        (9, 64, 58, 96, (1, 1), {"strides": [2, 2]}),
        (2, 3, 45, 32, (7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
        (2, 1, 50, 24, (12, 12), {"strides": [12, 12]}),
    ):
        x = c.op("Relu", c.image(batch, channels, side, side + 1))
        y = c.op("Relu", conv(x, filters, channels, size, **options))
        c.expect(conv(y, 12, filters, (1, 1)), note=f"{channels} channels")


def assignments(c):
    x = c.op("Relu", c.input(3, 50, 4))
    halves = np.stack(np.meshgrid(range(3), range(50), [0, -2], indexing="ij"), -1)
    c.expect(c.op("ScatterND", x, halves, c.op("Tanh", c.input(3, 50, 2))))
    c.expect(c.op("ScatterND", x, np.array([[2, 7], [0, -1]]), c.input(2, 4)))


FAMILIES = {
    assignments: {"concat", "gather"},
    attentions: {"attention"},
    decoder: {"attention", "normalize", "elementwise"},
    shifted_windows: {"gather"},
    logic: {"elementwise"},
    volumes: {"conv", "concat", "depthwise", "pool"},
}
