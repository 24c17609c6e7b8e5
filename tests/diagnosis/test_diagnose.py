"""`orch diagnose` on a real worker."""

import shlex

import numpy as np
from onnx.helper import make_node

from tests.support import error_line, orch, save_model, submit


def test_a_wrong_run_gets_its_node_and_a_command_that_shows_it(model):
    """Far down a sigmoid's tail, ONNX Runtime and TVM truly differ by more than this tolerance."""
    nodes = [
        make_node("Sub", ["x", "shift"], ["low"]),
        make_node("Sigmoid", ["low"], ["tail"], "squash"),
        make_node("Mul", ["tail", "shift"], ["y"]),
    ]
    path = save_model("tail.onnx", nodes, {"x": [1, 500]}, {"y": [1, 500]}, {"shift": np.float32(12)})
    (wrong,) = submit(path, "--tolerance", "1e-4", status=1)
    assert wrong["error"].endswith(f"orch diagnose {wrong['id']}")

    shown = orch("diagnose", wrong["id"], "--out", "a folder").stdout
    for part in ('output "y" is off', 'is Sigmoid "squash", number 1 in', "in  low  1x500", "with 1 node:"):
        assert part in shown
    assert submit(*shlex.split(shown.splitlines()[-1])[2:], status=1)[0]["status"] == "wrong"
    assert "exists already" in error_line("diagnose", wrong["id"], "--out", "a folder")
