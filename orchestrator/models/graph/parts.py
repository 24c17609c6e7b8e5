"""Cuts parts out of a model with static shapes, each a model of its own."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from orchestrator.models.graph import graphs


class Parts:
    def __init__(self, model: ModelProto) -> None:
        self._model, self._nodes = model, list(model.graph.node)
        self._makers = {name: n for n, node in enumerate(self._nodes) for name in node.output if name}
        self._inputs = {each.name for each in model.graph.input}
        self.steps = graphs.computing(model.graph, self._inputs)  # the places of the nodes, in order

    def maker(self, tensor: str) -> tuple[int, NodeProto]:
        return self._makers[tensor], self._nodes[self._makers[tensor]]

    def live_after(self, count: int) -> list[str]:
        """What the first `count` steps hand on, to the others or as outputs."""
        wanted = {each.name for each in self._model.graph.output}
        wanted.update(name for step in self.steps[count:] for name in graphs.reads(self._nodes[step]))
        return [name for step in self.steps[:count] for name in self._nodes[step].output if name in wanted]

    def leading_to(self, tensor: str, depth: int) -> set[int]:
        """The step that makes a tensor, and those up to `depth` steps before it."""
        found = level = {self._makers[tensor]}
        for _ in range(depth):
            names = (name for step in level for name in graphs.reads(self._nodes[step]))
            level = {self._makers.get(name, -1) for name in names}.intersection(self.steps) - found
            found = found | level
        return found

    def needs(self, steps: Collection[int], outputs: Sequence[str]) -> list[str]:
        """The tensors whose values `cut` must be given."""
        _, fed, sizes = self._trace(steps, outputs)
        return fed + sizes

    def cut(
        self, steps: Collection[int], outputs: Sequence[str], values: Mapping[str, NDArray[Any]]
    ) -> ModelProto:
        """The model of these steps, with the nodes that make their constants."""
        places, fed, sizes = self._trace(steps, outputs)
        nodes = [self._nodes[place] for place in sorted(places)]
        used = {*outputs, *(name for node in nodes for name in graphs.reads(node))}
        graph = helper.make_graph(
            nodes,
            "part",
            [declared(name, values[name]) for name in fed],
            [ValueInfoProto(name=name) for name in outputs],
            [each for each in self._model.graph.initializer if each.name in used]
            + [numpy_helper.from_array(values[name], name) for name in sizes],
        )
        return helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version
        )

    def _trace(self, steps: Collection[int], outputs: Sequence[str]) -> tuple[set[int], list[str], list[str]]:
        """A part's nodes and inputs, and the shapes that it takes of tensors outside it."""
        outside = set(self.steps).difference(steps)
        places, fed, sizes, pending = set[int](), [], [], list(dict.fromkeys(outputs))
        seen = set(pending)
        while pending:
            name = pending.pop()
            place = self._makers.get(name)
            if name in self._inputs or place in outside:
                fed.append(name)
            elif place is not None:
                node = self._nodes[place]
                if node.op_type in graphs.OF_SHAPES and self._makers.get(node.input[0]) in outside:
                    sizes.append(name)
                else:
                    places.add(place)
                    pending += (more := sorted(graphs.reads(node) - seen))
                    seen.update(more)
        return places, fed, sizes


def declared(name: str, like: NDArray[Any]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), like.shape)
