"""The search for a planted fault, with ONNX Runtime as both the reference and the faulty runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

from orchestrator.diagnosis.search import Part, locate
from orchestrator.measure.check import check_outputs
from tests.measure import networks
from tests.measure.planted import with_fault
from tests.support import save_model


class Planted:
    """Runs each part with the nodes and weights of a faulty model in place of its own."""

    def __init__(self, faulty, only_with=None, cannot_end_in=None):
        self.faulty, self.only_with, self.cannot_end_in = faulty.graph, only_with, cannot_end_in

    def reference(self, part):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        feed = {each.name: part.values[each.name] for each in part.model.graph.input}
        return onnxruntime.InferenceSession(part.model.SerializeToString(), options).run(None, feed)

    def check(self, part):
        model = onnx.load_from_string(part.model.SerializeToString())
        if self.cannot_end_in in {each.name for each in model.graph.output}:
            return None
        if self.only_with in (None, *(node.name for node in model.graph.node)):
            for field in ("node", "initializer"):
                theirs = {each.name: each for each in getattr(self.faulty, field) if each.name}
                for each in (each for each in getattr(model.graph, field) if each.name in theirs):
                    each.CopyFrom(theirs[each.name])
        return check_outputs(self.reference(Part(model, part.values)), self.reference(part), "fp32", "")


def whole(path, name="x0", shape=networks.SHAPE):
    return Part(onnx.load(path), {name: np.random.default_rng(0).uniform(-1.7, 1.7, shape).astype("float32")})


@pytest.mark.parametrize("form", ["float", "QDQ", "QOperator"])
def test_the_planted_node_is_named_and_shown_alone(form):
    path, rng = networks.classifier("float.onnx"), np.random.default_rng(0)
    path = path if form == "float" else networks.quantized(path, "int8.onnx", form)
    for _ in range(20):
        planted, faulty = with_fault(path, rng)
        found = locate(whole(path), Planted(faulty))
        assert (found.whole.tensor, found.node.name, found.untried) == ("y", planted.node, 0), planted
        small = found.smallest.part.model
        assert [node.name for node in small.graph.node if node.op_type != "DequantizeLinear"] == [
            planted.node
        ]
        onnx.checker.check_model(small)


def test_a_right_model_has_no_finding():
    path = networks.classifier("float.onnx")
    assert locate(whole(path), Planted(onnx.load(path))) is None


def branching(operator):
    nodes = [
        make_node("Tanh", ["x"], ["a"], "first"),
        make_node("Shape", ["a"], ["shape"], "shape"),
        make_node("Exp", ["a"], ["b"], "side"),
        make_node("Flatten", ["a"], ["flat"], "flatten", axis=0),
        make_node("Reshape", ["flat", "shape"], ["c"], "reshape"),
        make_node(operator, ["c"], ["d"], "faulty"),
        make_node("Add", ["b", "d"], ["y"], "last"),
    ]
    return save_model(f"{operator}.onnx", nodes, {"x": [2, 9]}, {"y": [2, 9]})


def test_a_fault_that_needs_its_neighbour_keeps_it_and_shapes_from_outside_become_constants():
    trials = Planted(onnx.load(branching("Cos")), only_with="reshape")
    found = locate(whole(branching("Sin"), "x", (2, 9)), trials)
    small = found.smallest.part.model.graph
    assert (found.node.name, [node.name for node in small.node]) == ("faulty", ["reshape", "faulty"])
    assert [[each.name for each in field] for field in (small.input, small.initializer)] == [
        ["flat"],
        ["shape"],
    ]


def test_nodes_that_cannot_be_tried_are_counted():
    trials = Planted(onnx.load(branching("Cos")), cannot_end_in="d")
    found = locate(whole(branching("Sin"), "x", (2, 9)), trials)
    assert (found.node.name, found.untried) == ("last", 1)
