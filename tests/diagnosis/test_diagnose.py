"""`orch diagnose` on a real worker."""

import shlex
from pathlib import Path

import numpy as np
from onnx.helper import make_node

from tests.support import error_line, orch, orch_json, save_model, submit


def test_a_wrong_run_gets_its_node_and_a_command_that_shows_it(model):
    """Far down a sigmoid's tail, ONNX Runtime and TVM truly differ by more than this tolerance."""
    nodes = [
        make_node("Sub", ["x", "shift"], ["low"]),
        make_node("Sigmoid", ["low"], ["tail"], "squash"),
        make_node("Mul", ["tail", "shift"], ["y"]),
    ]
    path = save_model("tail.onnx", nodes, {"x": [1, 500]}, {"y": [1, 500]}, {"shift": np.float32(12)})
    wrong, right = submit(path, model, "--tolerance", "1e-4", status=1)
    assert wrong["error"].endswith(f"orch diagnose {wrong['id']}")
    assert "is ok, not wrong" in error_line("diagnose", right["id"])

    found = orch_json("diagnose", wrong["id"], "--out", "a folder")
    assert (found["output"]["tensor"], found["node"]["name"], found["example"]["nodes"]) == ("y", "squash", 1)
    assert found["node"]["inputs"] == [{"name": "low", "shape": [1, 500]}]
    assert submit(*shlex.split(found["example"]["command"])[2:], status=1)[0]["status"] == "wrong"

    assert "exists already" in error_line("diagnose", wrong["id"], "--out", "a folder")
    assert 'is Sigmoid "squash", number 1 in the graph' in orch("diagnose", wrong["id"]).stdout
    assert Path(f"diagnose-{wrong['id']}/model.onnx").is_file()
