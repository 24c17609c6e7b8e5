"""`.tflite` files. One run in LiteRT gives every tensor's shape and every constant's value."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import __version__
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from . import litert_float
from .common import Feed, Loaded, RefusalError, Settings, damaged, needs_shapes, refusing, unsupported
from .litert_graph import Graph, operator_name
from .litert_operators import OPERATORS

_IN_FLOAT = (
    "this quantized model was computed in float32, with dequantized weights and float outputs, "
    "so this is not its speed in integers; "
)
_FROM_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE")
_NEVER_CONSTANT = ("RANDOM", "MULTINOMIAL", "VAR_HANDLE", "CALL_ONCE", "HASHTABLE")


def load(settings: Settings) -> Loaded:
    content = Path(settings["file"]).read_bytes()
    with damaged("a TFLite model"):
        model = _unpack(content)
        names = _input_names(model)
        _live_operators(model)
    with refusing("is refused by LiteRT", "download or convert it again"):
        _interpreter(content)
    in_bytes, integers = litert_float.computes_in_bytes(model), settings.get("integers", False)
    kept = litert_float.quantized_tensors(model) if integers else set()
    if dequantized := not integers and litert_float.dequantize(model):
        content = litert_float.pack(model)
    subgraph = model.subgraphs[0]
    inputs = dict(zip(names, map(int, subgraph.inputs), strict=True))

    def invoke(feed: Feed, **options: bool) -> Any:
        interpreter = _interpreter(content, **options)
        for name, index in inputs.items():
            interpreter.resize_tensor_input(index, feed[name].shape)
        interpreter.allocate_tensors()
        for name, index in inputs.items():
            interpreter.set_tensor(index, feed[name])
        interpreter.invoke()
        return interpreter

    def run(feed: Feed) -> list[Any]:
        interpreter = invoke(feed)
        return [interpreter.get_tensor(int(index)) for index in subgraph.outputs]

    def export(out: Path) -> None:
        shapes = _shapes(
            {name: subgraph.tensors[index] for name, index in inputs.items()}, settings["shapes"]
        )
        kinds = {each["index"]: each["dtype"] for each in _interpreter(content).get_input_details()}
        feed = {name: np.zeros(shapes[name], kinds[index]) for name, index in inputs.items()}
        with refusing("fails in LiteRT", "check its --shape, or convert it again"):
            graph = Graph(subgraph, inputs, invoke(feed, experimental_preserve_all_tensors=True), kept)
        for name, operator in _live_operators(model):
            graph.translate(name, operator, OPERATORS.get(name))
        out.write_bytes(graph.finish().SerializeToString())

    framework = f"LiteRT {__version__}" + (" (dequantized)" if dequantized else "")
    fix = "drop --precision" if in_bytes else "quantize its activations to 8 bits too"
    warnings = {"computed_in_float": _IN_FLOAT + fix} if dequantized else {}

    def save(_feed: Feed, out: Path, _precision: str) -> None:
        if dequantized:  # its float form would make LiteRT look slower than it is
            raise RefusalError(f"is quantized, so litert does not run it in float32; {fix}")
        out.write_bytes(content)

    return Loaded(framework, export, run, warnings, quantized=in_bytes, format="tflite", save=save)


def _interpreter(content: bytes, **options: bool) -> Any:
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=plain, **options)


def _unpack(content: bytes) -> Any:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # stored after the flatbuffer
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def _input_names(model: Any) -> list[str]:
    """The inputs' names: as the signature has them, or else as the tensors do."""
    subgraph = model.subgraphs[0]
    signature = next((each.inputs for each in model.signatureDefs or () if not each.subgraphIndex), None)
    signed = {each.tensorIndex: each.name for each in signature or ()}
    names = [(signed.get(i) or subgraph.tensors[i].name or b"").decode() for i in subgraph.inputs]
    return [name if name and names.count(name) == 1 else f"input{place}" for place, name in enumerate(names)]


def _live_operators(model: Any) -> list[tuple[str, Any]]:
    """The operators that depend on the inputs' values. The others' results are constants."""
    subgraph = model.subgraphs[0]
    live, operators = set(map(int, subgraph.inputs)), []
    for operator in subgraph.operators or ():
        name = operator_name(model, operator)
        reads = () if operator.inputs is None else operator.inputs
        custom = model.operatorCodes[operator.opcodeIndex].customCode
        if custom or name.startswith(_NEVER_CONSTANT) or (name not in _FROM_SHAPES and live & set(reads)):
            live.update(() if operator.outputs is None else operator.outputs)
            operators.append((name, operator))
    if unknown := {name for name, _ in operators} - {*OPERATORS, "QUANTIZE"}:
        raise unsupported(unknown, "orch's TFLite reader")
    if not operators:
        raise RefusalError("computes nothing from its inputs; convert it again")
    return operators


def _shapes(tensors: dict[str, Any], wished: Any) -> dict[str, list[int]]:
    """The inputs' shapes, with dynamic sizes from --shape. One that does not fit is for orch to explain."""
    shapes: dict[str, list[Any]] = {}
    for name, tensor in tensors.items():
        own = [] if tensor.shape is None else list(map(int, tensor.shape))
        signature = own if tensor.shapeSignature is None else tensor.shapeSignature
        given = (
            wished[name] if len(wished.get(name, ())) == len(own) > 0 else [*own[:1], *["SIZE"] * len(own)]
        )
        shapes[name] = [given[axis] if size < 0 else own[axis] for axis, size in enumerate(signature)]
    if missing := {name: shape for name, shape in shapes.items() if "SIZE" in shape}:
        raise needs_shapes("has dynamic dimensions", missing)
    if sum(np.prod(shape, dtype=float) for shape in shapes.values()) > 2**28:
        raise RefusalError("would have inputs of more than the limit of 1 GB; use a smaller --shape")
    return shapes
