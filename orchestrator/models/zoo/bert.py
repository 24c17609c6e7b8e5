"""BERT-base with its pooler, under the parameter names of Hugging Face's BertModel.

As in torch's export, a dense layer's weight is stored transposed for MatMul; the pooler's is not.
"""

import math

import numpy as np
import onnx

from orchestrator.models.zoo.builder import Builder

LAYERS, HIDDEN, HEADS, INNER = 12, 768, 12, 3072
WORDS, POSITIONS, TOKEN_TYPES = 30522, 512, 2
_BRANCH_GAIN = 0.4  # at 1, attention makes all tokens alike within a few layers


def bert() -> onnx.ModelProto:
    net = Builder("bert")
    ids, mask, types = (
        net.input(name, onnx.TensorProto.INT64, ["batch", "sequence_length"])
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    penalty = _mask_penalty(net, mask)
    x = _embeddings(net, ids, types)
    for index in range(LAYERS):
        x = _layer(net, x, penalty, f"encoder.layer.{index}")
    net.output("last_hidden_state", ["batch", "sequence_length", HIDDEN])
    first = net.node("Gather", "last_hidden_state", net.constant(0, "int64"), axis=1)
    weight = net.weight("pooler.dense.weight", (HIDDEN, HIDDEN), 1 / math.sqrt(HIDDEN))
    bias = net.weight("pooler.dense.bias", (HIDDEN,), 0.05)
    net.node("Tanh", net.node("Gemm", first, weight, bias, alpha=1.0, beta=1.0, transB=1))
    net.output("pooler_output", ["batch", HIDDEN])
    return net.model


def _mask_penalty(net: Builder, mask: str) -> str:
    keep = net.node("Unsqueeze", mask, net.constant([1, 2], "int64"))
    drop = net.node("Sub", net.constant(1, "float32"), net.node("Cast", keep, to=onnx.TensorProto.FLOAT))
    return net.node("Mul", drop, net.constant(-10000, "float32"))


def _embeddings(net: Builder, ids: str, types: str) -> str:
    def look_up(table: str, rows: int, std: float, indices: str) -> str:
        weight = net.weight(f"embeddings.{table}_embeddings.weight", (rows, HIDDEN), std)
        return net.node("Gather", weight, indices)

    one = net.constant([1], "int64")
    length = net.node("Gather", net.node("Shape", ids), one, axis=0)
    every_position = net.constant(np.arange(POSITIONS)[None], "int64")
    positions = net.node("Slice", every_position, net.constant([0], "int64"), length, one)
    x = net.node("Add", look_up("word", WORDS, 1.0, ids), look_up("token_type", TOKEN_TYPES, 0.3, types))
    x = net.node("Add", x, look_up("position", POSITIONS, 0.5, positions))
    return _norm(net, x, "embeddings")


def _layer(net: Builder, x: str, penalty: str, at: str) -> str:
    y = _attention(net, x, penalty, f"{at}.attention.self")
    y = _dense(net, y, f"{at}.attention.output.dense", HIDDEN, HIDDEN, _BRANCH_GAIN)
    x = _norm(net, net.node("Add", y, x), f"{at}.attention.output")
    y = _gelu(net, _dense(net, x, f"{at}.intermediate.dense", HIDDEN, INNER))
    y = _dense(net, y, f"{at}.output.dense", INNER, HIDDEN, _BRANCH_GAIN)
    return _norm(net, net.node("Add", y, x), f"{at}.output")


def _attention(net: Builder, x: str, penalty: str, at: str) -> str:
    def heads(name: str, gain: float, order: list[int]) -> str:
        y = _dense(net, x, f"{at}.{name}", HIDDEN, HIDDEN, gain)
        y = net.node("Reshape", y, net.constant([0, 0, HEADS, HIDDEN // HEADS], "int64"))
        return net.node("Transpose", y, perm=order)

    scores = net.node("MatMul", heads("query", 1.4, [0, 2, 1, 3]), heads("key", 1.4, [0, 2, 3, 1]))
    scores = net.node("Div", scores, net.constant(math.sqrt(HIDDEN // HEADS), "float32"))
    shares = net.node("Softmax", net.node("Add", scores, penalty), axis=-1)
    y = net.node("MatMul", shares, heads("value", 1.0, [0, 2, 1, 3]))
    y = net.node("Transpose", y, perm=[0, 2, 1, 3])
    return net.node("Reshape", y, net.constant([0, 0, HIDDEN], "int64"))


def _dense(net: Builder, x: str, at: str, rows: int, columns: int, gain: float = 1.0) -> str:
    weight = net.weight(f"{at}.weight", (rows, columns), gain / math.sqrt(rows), centre=(0,))
    return net.node("Add", net.weight(f"{at}.bias", (columns,), 0.05), net.node("MatMul", x, weight))


def _gelu(net: Builder, x: str) -> str:
    erf = net.node("Erf", net.node("Div", x, net.constant(math.sqrt(2), "float32")))
    y = net.node("Mul", x, net.node("Add", erf, net.constant(1, "float32")))
    return net.node("Mul", y, net.constant(0.5, "float32"))


def _norm(net: Builder, x: str, at: str) -> str:
    scale = net.weight(f"{at}.LayerNorm.weight", (HIDDEN,), 0.1, 1.0)
    bias = net.weight(f"{at}.LayerNorm.bias", (HIDDEN,), 0.05)
    return net.node("LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-12)
