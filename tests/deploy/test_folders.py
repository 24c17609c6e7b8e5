"""The folders that `orch build --out` writes, and their timing program."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from orch_worker import sampling
from orch_worker.hardware import cuda, nvrtc
from orchestrator.compiler.target import targets
from orchestrator.deploy.folder import Contents, write_folder
from orchestrator.deploy.recognize import MANIFEST
from orchestrator.errors import InputError
from orchestrator.measure.values import Reference
from orchestrator.values import Blob
from tests.deploy.exports import WIDTH, ones, refusal
from tests.support import dense_model, error_line, orch, orch_json, save_model, submit

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
needs_cuda = pytest.mark.skipif(nvrtc.version() is None, reason="needs the extra cuda")


def run(*command, status=0, **env):
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def edit(folder, change):
    fields = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({**fields, **change}))


def sorting_models():
    top = [helper.make_node("TopK", ["x", "k"], ["y", "places"])]
    found = [
        helper.make_node("NonZero", ["x"], ["places"]),
        helper.make_node("Cast", ["places"], ["y"], to=1),
    ]
    return (
        save_model("top.onnx", top, {"x": [1, 16]}, {"y": [1, 5]}, {"k": np.array([5])}),
        save_model("found.onnx", found, {"x": [1, 16]}, {"y": [2, None]}),
    )


@pytest.fixture
def write(exported, prepare):
    """Writes a folder around a stock library, with no build."""
    (prepared,) = prepare(exported("static.so"))
    Path("expected.npz").write_bytes(sampling.pack([ones(2, 16, WIDTH)]))

    def written(folder="out", outputs=Path("expected.npz"), target=None, fixed=()):
        artifact = prepared.prebuilt.artifact
        if target:
            artifact = dataclasses.replace(artifact, target=targets.from_config(target))
        files, reference = prepared.files, Reference(outputs, "the reference")
        contents = Contents(
            prepared.workload, "stock", artifact, files.graph, files.feed, reference, 1, fixed
        )
        return write_folder(contents, Path(folder))[0].parent

    return written


@needs_compiler
def test_a_folder_builds_runs_checks_and_measures_as_its_model(model):
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["y"]),
        helper.make_node("Greater", ["a", "b"], ["more"]),
        helper.make_node("Cast", ["more"], ["z"], to=1),
    ]
    pair = save_model("pair.onnx", nodes, {"a": [1, 64], "b": [1, 64]}, {"y": [1, 64], "z": [1, 64]})
    Path("orch.toml").write_text("[devices.one]\nworkers = [{ threads = 1 }]\n")
    (built,) = orch_json("build", pair, "--devices", "one", "--out", "it's $out, here")["artifacts"]
    folder = Path(built["folder"])
    assert folder.name == "pair-b1-fp32-one"
    run(folder / "build.sh", "-O0")
    folder = folder.rename("moved")
    program = [folder / "time_model", "--rounds", "1"]
    result = json.loads(run(*program, "--json"))
    assert (result["check"], result["threads"], result["max_abs_error"]) == ("passed", 1, 0)
    assert 0 < result["median_ms"] < 100

    direct, again = submit(pair, folder, "--devices", "one")
    assert (again["check"]["status"], again["check"]["reference"]) == ("passed", direct["check"]["reference"])
    assert again["artifact"]["sha256"] == direct["artifact"]["sha256"] == built["sha256"]
    assert (again["model"], again["kernels"]) == ("pair", direct["kernels"])
    assert "ratio" in orch_json("compare", direct["id"], again["id"])

    np.save(folder / "expected_1.npy", 1 - np.load(folder / "expected_1.npy"))
    assert "differs from expected_1.npy: element 0" in run(*program, status=1)
    (folder / "input_0.npy").write_bytes(b"short")
    assert "input_0.npy does not fit" in run(*program, status=2)
    (folder / "manifest.json").write_text("{")
    assert "manifest.json is damaged" in run(*program, status=2)
    assert "takes a number" in run(*program, "--threads", "two", status=2)


@pytest.mark.slow
def test_a_folder_whose_library_gives_other_outputs_is_wrong_even_when_detached(write):
    job = orch("submit", write(), "--devices", "local", "--max-time", "0.2", "--detach").stdout.strip()
    (wrong,) = orch_json("wait", job, status=1)["runs"]
    assert (wrong["status"], wrong["check"]["reference"]) == ("wrong", "the reference")


@pytest.mark.slow
def test_a_run_of_a_library_can_be_repeated(exported):
    (first,) = submit(exported("dynamic.so"), "--devices", "local", "--batch", "3")
    (again,) = orch_json("rerun", first["id"])["runs"]
    assert (again["status"], again["schedule"], again["batch"]) == ("ok", "prebuilt", 3)


@pytest.mark.slow
@needs_compiler
def test_the_program_builds_against_a_source_tree_and_links_a_tar(model):
    Path("orch.toml").write_text(
        '[devices.tar]\ntarget = { kind = "llvm", mcpu = "generic", format = "tar" }\n'
    )
    (built,) = orch_json("build", model, "--devices", "tar", "--out", "out")["artifacts"]
    site, folder = Path(find_spec("tvm").origin).parents[1], Path(built["folder"])
    for part in ("tvm/3rdparty", "tvm/build/lib"):
        Path(part).mkdir(parents=True)
    Path("tvm/3rdparty/tvm-ffi").symlink_to(site / "tvm_ffi")
    for name in ("tvm/lib/libtvm_runtime.so", "tvm_ffi/lib/libtvm_ffi.so"):
        shutil.copy(site / name, "tvm/build/lib")
    run(folder / "build.sh", "-O0", TVM_HOME="tvm", PYTHON="absent")
    assert Path(built["file"]).name == "model.tar"
    assert "check passed" in run(folder / "time_model", "--rounds", "1")
    assert submit(folder, "--devices", "local")[0]["check"]["status"] == "passed"
    orch("build", dense_model(model, seed=1), "--devices", "tar", "--out", "out")
    assert "not linked; run build.sh" in run(folder / "time_model", "--rounds", "1", status=2)


@pytest.mark.slow
@needs_compiler
def test_the_program_runs_topk_and_nonzero():
    orch("build", *sorting_models(), "--devices", "local", "--out", "out")
    run("out/top-b1-fp32-local/build.sh", "-O0")
    program = ["out/top-b1-fp32-local/time_model", "--rounds", "1"]
    assert "check passed" in run(*program)
    assert "check passed" in run(*program, "out/found-b1-fp32-local")


@pytest.mark.slow
@pytest.mark.slow
@needs_compiler
def test_a_folder_holds_scores_to_their_own_bounds_unless_its_manifest_is_older():
    nodes = [helper.make_node("Sigmoid", ["x"], ["unit"]), helper.make_node("Mul", ["unit", "by"], ["y"])]
    by = {"by": np.float32([[640]] * 4 + [[1]] * 2)}
    model = save_model("head.onnx", nodes, {"x": [1, 6, 50]}, {"y": [1, 6, 50]}, by)
    folder = Path(orch_json("build", model, "--devices", "local", "--out", "out")["artifacts"][0]["folder"])
    run(folder / "build.sh", "-O0")
    assert "check passed" in run(*(program := [folder / "time_model", "--rounds", "1"]))
    expected, fields = np.load(file := folder / "expected_0.npy"), json.loads((folder / MANIFEST).read_text())
    expected[0, 5, 7] += 0.02
    np.save(file, expected)
    edit(folder, {"files": fields["files"] | {file.name: Blob.of(file).sha256}})
    assert "element 257" in run(*program, status=1)
    assert orch_json("submit", folder, "--devices", "local", status=1)["runs"][0]["status"] == "wrong"
    (output,) = fields["outputs"]
    edit(folder, {"outputs": [output | {"axis": 2}]})
    assert "columns do not fit" in orch("submit", folder, "--devices", "local", status=2).stderr
    del output["axis"], output["columns"]
    edit(folder, {"outputs": [output]})
    assert "check passed" in run(*program)
    assert submit(folder, "--devices", "local")[0]["check"]["status"] == "passed"


def test_an_error_names_the_device_that_could_not_be_built_for(model):
    Path("orch.toml").write_text('[devices.pi]\ntarget = "llvm -mtriple=aarch64-linux-gnu -mattr=+noen"\n')
    said = orch("build", model, "--devices", "pi,local", status=1).stderr
    assert 'error: dense for pi: TVM rejects the target: LLVM knows no mattr "noen"' in said


def test_out_and_the_model_must_be_usable(model, write):
    Path("file").touch()
    assert "it is a file" in error_line("build", model, "--devices", "local", "--out", "file")
    assert "is already built" in error_line("build", write())


def test_building_again_renews_only_what_orch_wrote(write):
    folder = write()
    (folder / "notes.txt").write_text("mine")
    (folder / "model.so").unlink()
    write(outputs=None)
    names = {"manifest.json", "model.so", "input_0.npy", "time_model.cc", "build.sh", "notes.txt"}
    assert {path.name for path in folder.iterdir()} == names
    (folder / "expected_0.npy").write_text("mine")
    assert "expected_0.npy" in refusal(write)
    (folder / "time_model.cc").write_text("// mine")
    assert "time_model.cc" in refusal(write, outputs=None)
    assert [(folder / name).read_text() for name in ("expected_0.npy", "time_model.cc")] == [
        "mine",
        "// mine",
    ]
    assert not list(Path().glob(".orch-*"))


def test_a_folder_of_the_users_is_left_alone(write):
    Path("theirs").mkdir()
    Path("theirs/manifest.json").write_text('{"name": "an app"}')
    assert "orch build did not make it" in refusal(write, "theirs")
    assert [path.read_text() for path in Path("theirs").iterdir()] == ['{"name": "an app"}']


def test_a_folder_is_named_by_itself_its_manifest_or_its_parent(write, prepare):
    Path("out").mkdir()
    folder = write("out/a")
    (only,) = prepare(folder, folder / "manifest.json", "out", "out/a/../a")
    assert only.workload.model.source == str(folder.absolute())
    write("out/b")
    assert "holds 2 artifacts (a, b)" in refusal(prepare, "out")


def test_expected_outputs_hold_only_for_the_folders_own_inputs(write, prepare):
    folder = write()
    assert prepare(folder, inputs=str(folder / "input_0.npy"))[0].prebuilt.expected
    other = prepare(folder, arrays={"x": ones(2, 16, WIDTH)})[0].prebuilt.reference()
    assert other.outputs is None
    assert "not to --inputs" in other.description
    assert "was built for batch 2" in refusal(prepare, folder, batches=(4,))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(write, prepare, encoding):
    path = write() / "manifest.json"
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert prepare("out")[0].prebuilt.expected_from == "the reference"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "upgrade orch"),
        ({"tvm": "0.25.0"}, "was built with TVM 0.25.0"),
        ({"library": "../model.so"}, "is damaged (library:"),
        ({"library": "gone.so"}, "is missing"),
        ({"files": {}}, "is not the file that the manifest describes"),
        ({"target": {}}, "is damaged (the target names no kind)"),
        ({"inputs": []}, "does not list the library's inputs"),
        ({"inputs": [{"name": "x", "file": "input_0.npy", "shape": [2], "dtype": "int8"}]}, "does not fit"),
    ],
)
def test_a_changed_manifest_gets_one_line(write, prepare, change, said):
    edit(write(), change)
    assert said in refusal(prepare, "out")


def test_the_build_command_for_another_machine_says_what_it_needs(write):
    board = write("board", target="llvm -mtriple=aarch64-linux-gnu")
    assert "--platform manylinux_2_28_aarch64 apache-tvm==" in run("sh", board / "build.sh", status=2)
    wheels = str(Path(find_spec("tvm").origin).parents[1])
    assert "no C++ compiler absent++" in run(board / "build.sh", status=2, TVM_WHEELS=wheels, CXX="absent++")
    phone = write("phone", target="llvm -mtriple=aarch64-linux-android")
    assert "with the NDK, and set TVM_HOME" in run(phone / "build.sh", status=2)


@needs_cuda
def test_the_programs_cuda_library_is_the_one_a_worker_loads(write):
    folder, lib = write(target="nvidia/tesla-p4"), Path(find_spec("tvm").origin).with_name("lib")
    run(sys.executable, folder / "cuda_runtime.py", lib, "runtime")
    name = "libtvm_runtime_cuda.so"
    assert Path("runtime", name).read_bytes() == cuda.relinked((lib / name).read_bytes(), "12")
    assert Path("runtime/libcudart.so.12").is_file()


@pytest.mark.slow
@needs_cuda
def test_a_bare_cuda_library_tells_its_architecture_and_precision(model, prepare):
    built = orch_json("build", model, "--devices", "t4", "--precision", "fp16", "--out", "out")["artifacts"]
    (bare,) = prepare(built[0]["file"])
    assert (targets.describe(bare.prebuilt.artifact.target), bare.workload.precision) == (
        "cuda sm_75",
        "fp16",
    )
    assert bare.workload.inputs[0].shape == (1, 16, 256)


@pytest.mark.gpu
@needs_compiler
def test_the_program_and_the_library_run_on_a_card(model, exported):
    (built,) = orch_json("build", model, "--devices", "gpu", "--out", "out")["artifacts"]
    run(Path(built["folder"], "build.sh"))
    assert (
        json.loads(run(Path(built["folder"], "time_model"), "--json", "--rounds", "2"))["check"] == "passed"
    )
    runs = submit(built["folder"], built["file"], exported("cuda.so"), "--devices", "gpu")
    assert [each["check"]["status"] for each in runs] == ["passed", "skipped", "skipped"]


def test_a_folder_refuses_another_value_for_an_input_that_it_was_compiled_for(write, prepare):
    (plain,) = prepare(write("plain"))
    name = plain.workload.inputs[0].name
    own = {each.name: np.load(f"plain/input_{n}.npy") for n, each in enumerate(plain.workload.inputs)}
    (same,) = prepare(folder := write(fixed=[name]), arrays=own)
    assert ([each.code for each in same.warnings], plain.warnings) == (["fixed_inputs"], ())
    with pytest.raises(InputError, match=f"compiled for {name}=.* would ignore other values"):
        prepare(folder, arrays={**own, name: own[name] + 1})
