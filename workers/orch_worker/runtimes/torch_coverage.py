"""Which of ONNX's operators the torch baselines have. A controller asks too, so this imports no torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orch_worker import decoders, weights

Use = tuple[str, Sequence[str], Mapping[str, Any]]  # a node's operator, inputs and attributes

_NAMES = """
    Abs Add And ArgMax ArgMin Attention AveragePool BatchNormalization Cast Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand
    Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual HardSigmoid HardSwish Identity InstanceNormalization IsNaN LSTM LayerNormalization
    LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mod Mul Neg Not Or PRelu Pad Pow
    RMSNormalization RNN Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu
    Reshape Resize RotaryEmbedding Round Shape Sigmoid Sign SimplifiedLayerNormalization Sin Size Slice
    Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where
    com.microsoft.GroupQueryAttention com.microsoft.MultiHeadAttention com.microsoft.RotaryEmbedding
    com.microsoft.SkipSimplifiedLayerNormalization orch.cache.Append orch.cache.Attend
"""
OPERATORS = frozenset(_NAMES.split())
# The activations that torch's recurrent layers can have, in one direction.
_ACTIVATIONS = {
    "LSTM": [[b"Sigmoid", b"Tanh", b"Tanh"]],
    "GRU": [[b"Sigmoid", b"Tanh"]],
    "RNN": [[b"Tanh"], [b"Relu"]],
}


def lacking(uses: Iterable[Use]) -> list[str]:
    """The operators that they do not have, or not in the form that is used."""
    return sorted({lack for use in uses if (lack := _lack(*use))})


def lacking_in(graph: Path) -> list[str]:
    return lacking(_uses(weights.read_graph(graph).graph))


def _uses(graph: Any) -> Iterator[Use]:
    from onnx import helper

    for node in graph.node:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if (node.domain, node.op_type) == (decoders.DOMAIN, "Generate"):
            yield from (use for phase in decoders.PHASES for use in _uses(given[phase]))
        else:
            prefix = "" if node.domain in ("", "ai.onnx") else f"{node.domain}."
            yield prefix + node.op_type, list(node.input), given


def _lack(op: str, inputs: Sequence[str], given: Mapping[str, Any]) -> str | None:
    if op not in _ACTIVATIONS:
        return None if op in OPERATORS else op
    named = given.get("activations")
    forms = {
        **{f"with {name}": given.get(name) for name in ("clip", "input_forget", "layout")},
        "with sequence_lens": any(inputs[4:5]),
        "with peepholes": any(inputs[7:]),
        "with other activations": named and not any(named in (own, own * 2) for own in _ACTIVATIONS[op]),
        "without linear_before_reset": op == "GRU" and not given.get("linear_before_reset"),
    }
    return next((f"{op} {form}" for form, found in forms.items() if found), None)
