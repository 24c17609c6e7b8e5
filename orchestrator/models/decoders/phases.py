"""Rewrites a decoder's skeleton for generation. `orch_worker.decoders` describes the result.

A step is the decoder at its longest past, with the slots after `position` masked as padding. Two operators
keep the cache in place:

- Append(new, position, cache) writes `new` from `position` on, and gives the whole cache.
- Attend(query, key, value, position, keys, values[, cos, sin]) is attention for one token. It rotates the
  query and the key, appends, and looks at the cache up to `position`. With no key, `query` holds all three.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from orch_worker import decoders
from orch_worker.decoders import DOMAIN
from orchestrator.models.graph import graphs
from orchestrator.models.graph.validate import declared_inputs
from orchestrator.models.source import Input, Shape
from orchestrator.text import ONE_STEP, listed, quoted

_EXPORT = "export it with: optimum-cli export onnx --model MODEL --task text-generation-with-past FOLDER"
_ONE_STEP = f"drop --prompt-tokens and --new-tokens, and time one step, {ONE_STEP}"
_TOKENS, _POSITION = "orch.tokens", "orch.position"
# For each fused attention: where its past key is among its inputs, and the inputs that Attend has no form of.
_FUSED = {"GroupQueryAttention": (3, (9, 10, 11)), "Attention": (4, (6,)), "MultiHeadAttention": (6, (3, 8))}
_FEW_WORDS = 32  # if no table tells how many there are


class NoDecoderError(Exception):
    """Why a graph cannot generate tokens, and what to do."""


def static(light: ModelProto, inputs: int, batch: int, prompt: int, room: int) -> ModelProto:
    """The model as one node that holds the phases, for a cache with `room` for this many tokens."""
    pasts, presents = _cache_names(light.graph)
    declared = {each.name: each for each in declared_inputs(light.graph)[:inputs]}
    tokens = np.zeros((batch, prompt), np.int64)
    if "input_ids" not in declared:
        raise NoDecoderError("it takes no input_ids; drop --prompt-tokens and --new-tokens")
    if not (pasts and len(pasts) == len(presents)):
        raise NoDecoderError(f"it keeps no cache of keys and values; if it is a decoder, {_EXPORT}")
    if other := [n for n in declared if n not in pasts and decoders.given(n, tokens, 0) is None]:
        raise NoDecoderError(f"it also needs {listed(other)}; give a model that has only a decoder")
    shapes = {name: _cache_shape(declared[name], batch, room) for name in pasts}
    if room - 1 > (most := _positions(light.graph)):
        raise NoDecoderError(f"it has {most} positions; ask for fewer --prompt-tokens or --new-tokens")
    if room > (window := _window(light.graph)):
        raise NoDecoderError(f"it attends to a window of {window} tokens; ask for no more in all")
    _score_last(light.graph)
    prefill, step = (
        _Phase(light.graph, shapes, (batch, count), later) for later, count in enumerate((prompt, 1))
    )
    others = {name: each for name, each in declared.items() if name not in shapes}
    prefill.fill(others, presents)
    step.advance(others, room)
    logits = light.graph.output[0].name
    node = helper.make_node("Generate", [], [logits], domain=DOMAIN, prefill=prefill.done(), step=step.done())
    graphs.set_nodes(light.graph, [node])
    del light.graph.output[1:]
    return light


def dynamic(light: ModelProto) -> ModelProto:
    _score_last(light.graph)
    pasts = set(_cache_names(light.graph)[0])
    readers = {node.op_type for node in light.graph.node if pasts & graphs.reads(node)}
    light.graph.name = decoders.IN_PLACE if readers == {"GroupQueryAttention"} else decoders.GROWING
    return light


def with_head_sizes(light: ModelProto) -> ModelProto:
    """Where the size of a cache's heads is only a name, take it from the product that makes the queries."""
    graph, shapes = light.graph, _stored_shapes(light.graph)
    makers, inputs = (
        {out: node for node in graph.node for out in node.output},
        {x.name: x for x in graph.input},
    )
    for node in (node for node in graph.node if node.op_type == "GroupQueryAttention"):
        product: NodeProto | None = node
        while product and not product.op_type.startswith("MatMul"):
            product = makers.get(product.input[0]) if product.input else None
        width = product and graphs.attribute(product, "N", shapes.get(product.input[1], [0])[-1])
        heads = graphs.attribute(node, "num_heads") + 2 * graphs.attribute(node, "kv_num_heads") * (
            not node.input[1]
        )
        for past in (inputs[name] for name in node.input[3:5] if name in inputs):
            for size in (
                each for each in past.type.tensor_type.shape.dim[3:] if width and not each.dim_value
            ):
                size.dim_value = (width or 0) // heads
    return light


def vocabulary(graph: GraphProto) -> int:
    size = [0, *(each.dim_value for each in graph.output[0].type.tensor_type.shape.dim)][-1]
    return size or max(_table_rows(graph, ("Gather",), 0), default=_FEW_WORDS)


def _positions(graph: GraphProto) -> float:
    """The rows of the shortest table that positions are looked up in."""
    rotary = _table_rows(graph, ("RotaryEmbedding",), 2) + _table_rows(graph, ("GroupQueryAttention",), 7)
    reached = {"position_ids"}
    for node in graphs.all_nodes(graph):
        if node.op_type in ("Reshape", "Cast", "Identity") and node.input[0] in reached:
            reached.update(node.output)
    return min([*rotary, *_table_rows(graph, ("Gather",), 0, reached)], default=np.inf)


def _window(graph: GraphProto) -> float:
    """The shortest sliding window: an operator's, or a traced `key's place > query's place - window`."""
    nodes, known = list(graphs.all_nodes(graph)), graphs.all_constants(graph)
    compared = {name for node in nodes if node.op_type.startswith(("Greater", "Less")) for name in node.input}
    sizes = [graphs.attribute(node, "local_window_size", 0) for node in nodes]
    for node in (node for node in nodes if node.op_type == "Sub" and node.output[0] in compared):
        if (size := known.get(node.input[1])) and size.data_type == TensorProto.INT64:
            sizes += graphs.numbers(size) or []
    return min((each for each in sizes if each > 1), default=np.inf)


def _table_rows(graph: GraphProto, kinds: Sequence[str], place: int, by: set[str] | None = None) -> list[int]:
    shapes = _stored_shapes(graph)
    nodes = (n for n in graphs.all_nodes(graph) if n.op_type in kinds and (by is None or n.input[1] in by))
    tables = (shapes.get(name, []) for node in nodes for name in node.input[place : place + 1])
    return [shape[0] for shape in tables if len(shape) == 2 and shape[0]]


def _stored_shapes(graph: GraphProto) -> dict[str, list[int]]:
    shapes = {each.name: [d.dim_value for d in each.type.tensor_type.shape.dim] for each in graph.input}
    return shapes | {name: list(each.dims) for name, each in graphs.constants(graph).items()}


def _cache_names(graph: GraphProto) -> tuple[list[str], list[str]]:
    return decoders.cache_names(*([each.name for each in side] for side in (graph.input, graph.output)))


def _cache_shape(past: Input, batch: int, room: int) -> Shape:
    match past.dimensions:
        case (_, int(heads), str() | None, int(size)):
            return batch, heads, room, size
    raise NoDecoderError(f"{quoted(past.name)} is not [batch, heads, any length, size]; {_ONE_STEP}")


def _score_last(graph: GraphProto) -> None:
    """Keep only the last token's logits, and if a product makes them, spare it the other tokens."""
    nodes, name = list(graph.node), graph.output[0].name
    makers = {output: node for node in nodes for output in node.output}
    if (node := makers[name]).op_type == "If":
        for branch in graphs.subgraphs(node):
            _score_last(branch)
    else:
        while node.op_type in ("Cast", "Identity"):
            node = makers[node.input[0]]
        whole, last = f"{name}.whole", f"{name}.last"
        bounds = [
            graphs.constant_node(f"{name}.{i}", np.array([n])) for i, n in enumerate((-1, 2**31 - 1, 1))
        ]
        if node.op_type in ("MatMul", "MatMulNBits"):
            whole, node.input[0], at = node.input[0], last, nodes.index(node)
        else:
            last, node.output[0], at = node.output[0], whole, nodes.index(node) + 1
        cut = helper.make_node("Slice", [whole, *(each.output[0] for each in bounds)], [last])
        graphs.set_nodes(graph, [*nodes[:at], *bounds, cut, *nodes[at:]])
    if graph.output[0].type.HasField("tensor_type"):
        graph.output[0].type.tensor_type.ClearField("shape")


class _Phase:
    """The decoder's nodes, which `fill` or `advance` connects to the phase's own inputs."""

    def __init__(self, graph: GraphProto, shapes: Mapping[str, Shape], tokens: Shape, later: int) -> None:
        self._tokens, self._shapes, self._results = tokens, shapes, [graph.output[0].name]
        self._caches = {
            past: f"{decoders.CACHE}{number}_{'x'.join(map(str, shape))}"
            for number, (past, shape) in enumerate(shapes.items())
        }
        self._first: list[NodeProto] = []
        self._nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []
        for node in GraphProto(node=graph.node).node:
            if node.op_type == "If" and node.input[0] == "use_cache_branch":
                branch = graphs.attribute(node, "then_branch" if later else "else_branch")
                pairs = zip(branch.output, node.output, strict=True)
                copies = (helper.make_node("Identity", [a.name], [b]) for a, b in pairs if a.name != b)
                self._nodes += [*branch.node, *copies]
                self._initializers += branch.initializer
            else:
                self._nodes.append(node)

    def fill(self, inputs: Mapping[str, Input], presents: Sequence[str]) -> None:
        """Start from an empty past, and copy what the prompt leaves into the cache."""
        self._give(inputs, {"input_ids": _TOKENS}, 0)
        for (past, (batch, heads, _, size)), present in zip(self._shapes.items(), presents, strict=True):
            self._first.append(graphs.constant_node(past, np.zeros((batch, heads, 0, size), np.float32)))
            self._results.append(written := f"{present}.written")
            at = max(i for i, node in enumerate(self._nodes) if present in node.output) + 1
            self._nodes.insert(at, self._append(present, past, written))

    def advance(self, inputs: Mapping[str, Input], room: int) -> None:
        """Take one token, and let whatever joins it to the past write it into the cache."""
        left = set(self._shapes)
        for at, node in enumerate(self._nodes):
            if not (pasts := [name for name in node.input if name in left]) or node.op_type == "Shape":
                continue
            if node.op_type == "Concat" and list(node.input[:-1]) == pasts[:1]:
                if lacking := {"attention_mask", "position_ids"} - inputs.keys():
                    raise NoDecoderError(f"it has no input {listed(sorted(lacking))}; {_ONE_STEP}")
                self._nodes[at] = self._append(node.input[1], pasts[0], node.output[0])
            else:
                self._nodes[at] = self._attend(node, pasts)
            left -= {*pasts}
        if left:
            raise NoDecoderError(f"it never adds to {quoted(min(left))}; {_EXPORT}")
        unseen = self._op("Less", _POSITION, np.tile(np.arange(room), (self._tokens[0], 1)))
        places = self._op("Expand", _POSITION, np.array(self._tokens))
        given = {"input_ids": _TOKENS, "attention_mask": self._op("Not", unseen), "position_ids": places}
        self._give(inputs, given, 1)
        for past, cache in self._caches.items():  # for its shape
            self._op("Slice", cache, *(np.array([n]) for n in (0, room - 1, 2)), out=past)

    def done(self) -> GraphProto:
        inputs = [
            helper.make_tensor_value_info(_TOKENS, TensorProto.INT64, self._tokens),
            helper.make_tensor_value_info(_POSITION, TensorProto.INT64, [1]),
            *(
                helper.make_tensor_value_info(cache, TensorProto.FLOAT, self._shapes[past])
                for past, cache in self._caches.items()
            ),
        ]
        needed, kept = set(self._results), []
        for node in reversed([*self._first, *self._nodes]):
            if needed.intersection(node.output):
                needed |= graphs.reads(node)
                kept.append(node)
        outputs = list(map(helper.make_empty_tensor_value_info, self._results))
        return helper.make_graph(kept[::-1], "phase", inputs, outputs, self._initializers)

    def _give(self, inputs: Mapping[str, Input], computed: Mapping[str, str], position: int) -> None:
        for name, each in inputs.items():
            if name in computed:
                kind = helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype))
                if each.dtype == "int64" and name != "attention_mask":
                    self._op("Identity", computed[name], out=name)
                else:
                    self._op("Cast", computed[name], out=name, to=kind)
            else:
                value = decoders.given(name, np.zeros(self._tokens), position)
                self._first.append(graphs.constant_node(name, np.asarray(value, each.dtype)))

    def _op(self, kind: str, *inputs: str | NDArray[Any], out: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"orch.{len(self._first)}.{i}" for i, x in enumerate(inputs)]
        self._first += (
            graphs.constant_node(n, x) for n, x in zip(names, inputs, strict=True) if not isinstance(x, str)
        )
        self._first.append(helper.make_node(kind, names, [out or f"orch.{len(self._first)}"], **attributes))
        return str(self._first[-1].output[0])

    def _append(self, new: str, past: str, out: str) -> NodeProto:
        return helper.make_node("Append", [new, _POSITION, self._caches[past]], [out], domain=DOMAIN)

    def _attend(self, node: NodeProto, pasts: list[str]) -> NodeProto:
        inputs, given = (
            [*node.input, *[""] * 12],
            {a.name: helper.get_attribute_value(a) for a in node.attribute},
        )
        first, unusual = _FUSED.get(node.op_type, (0, ()))
        if (
            not first
            or pasts != inputs[first : first + 2]
            or self._shapes[pasts[0]] != self._shapes[pasts[1]]
            or any(inputs[place] for place in unusual)
            or given.get("softcap")
            or given.get("smooth_softmax", 0) > 0
        ):
            raise NoDecoderError(
                f"its {node.op_type} node {quoted(node.name or node.output[0])} uses the cache in a way that "
                f"cannot be kept in place; {_ONE_STEP}"
            )
        tables = inputs[7:9] if given.get("do_rotary") else []
        return helper.make_node(
            "Attend",
            [*inputs[:3], _POSITION, *map(self._caches.__getitem__, pasts), *tables],
            node.output[:1],
            node.name,
            domain=DOMAIN,
            scale=given.get("scale") or self._shapes[pasts[0]][-1] ** -0.5,
            interleaved=given.get("rotary_interleaved", 0),
        )
