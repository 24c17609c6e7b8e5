"""Models that the real TensorFlow and MXNet save. The first run downloads both."""

import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.models import load_model
from orchestrator.models.convert import environments
from tests.support import submit

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return tmp_path_factory.mktemp("environments")


@pytest.fixture(autouse=True)
def shared_environments(private_home, installed):
    private_home.mkdir(exist_ok=True)
    (private_home / "environments").symlink_to(installed)


def saved_by(environment, script, installed):
    folder = installed / script
    if not folder.exists():
        folder.mkdir()
        subprocess.run(
            [environment.python("a test"), Path(__file__).with_name(script)], cwd=folder, check=True
        )
    return folder


@pytest.fixture
def tf(installed):
    return saved_by(environments.TENSORFLOW, "save_tensorflow.py", installed)


@pytest.fixture
def mx(installed):
    return saved_by(environments.MXNET, "save_mxnet.py", installed)


def test_saved_model_passes_and_its_layout_costs_no_kernel(tf):
    (run,) = submit(tf / "convnet", "--batch", "2")
    assert (run["model"], run["check"]["status"]) == ("convnet", "passed")
    assert run["check"]["reference"].startswith("TensorFlow")
    assert "unscheduled" not in {each["code"] for each in run["warnings"]}


def test_mxnet_resnet34_passes(mx):
    (run,) = submit(mx / "resnet34-symbol.json", "--shape", "data=1x3x224x224")
    assert (run["model"], run["check"]["status"], run["check"]["reference"]) == (
        "resnet34",
        "passed",
        "MXNet 1.9.1",
    )


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("decoder", {"image"}),
        ("encoder.keras", {"tokens", "extra"}),
        ("convnet.h5", {"image"}),
        ("frozen.pb", {"image"}),
        *((f"{name}.tflite", {"image"}) for name in ("convnet", "half", "weights8", "int8")),
        ("encoder.tflite", {"tokens", "extra"}),
    ],
)
def test_converted_graph_computes_what_tensorflow_does(tf, agreed, name, inputs):
    prepared = agreed(tf / name, batches=(2,), precisions=("fp32",))
    assert {each.name for each in prepared.workload.inputs} == inputs
    assert bool(prepared.warnings) == ("8" in name)


def test_an_int8_tflite_file_passes_as_integers(tf):
    (run,) = submit(tf / "int8.tflite", "--batch", "2")
    assert (run["precision"], run["check"]["status"]) == ("int8", "passed")


def test_dilated_tflite_model_takes_a_dynamic_batch_through_its_shape(tf, agreed):
    assert agreed(tf / "decoder.tflite", shapes={"image": (2, 12, 10, 8)}).workload.batch == 2


def test_checkpoint_from_training_predicts(mx, agreed):
    assert agreed(mx / "trained-0012.params", shapes={"data": (2, 8)}).workload.batch == 2


def test_loss_over_several_axes_is_not_taken_for_a_softmax_over_one(mx, agreed):
    with pytest.raises(AssertionError, match="status='failed'"):
        agreed(mx / "flat-symbol.json", shapes={"data": (2, 3, 8)})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("odd", "operators Digamma, Lgamma, which"),
        ("lambda.keras", "Lambda"),
        ("only.weights.h5", "no model"),
    ],
)
def test_tensorflow_model_that_cannot_be_converted_says_why(tf, cache, refusal, name, expected):
    assert expected in refusal(load_model, str(tf / name), cache)


def test_mxnet_model_that_cannot_be_converted_says_why(mx, cache, refusal):
    assert "operators erfinv, gammaln, which" in refusal(load_model, str(mx / "odd-symbol.json"), cache)
    assert refusal(load_model, str(mx / "resnet34-symbol.json"), cache).endswith("--shape data=1x3xSIZExSIZE")


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("convnet", "convnet/variables/variables.data-00000-of-00001"),
        ("frozen.pb", "frozen.pb"),
        ("convnet.h5", "convnet.h5"),
        ("trained-symbol.json", "trained-symbol.json"),
        ("trained-symbol.json", "trained-0012.params"),
    ],
)
def test_file_that_is_cut_short_is_refused(request, cache, refusal, name, cut):
    source = request.getfixturevalue("mx" if "trained" in name else "tf")
    folder = Path(shutil.copytree(source, "copy", ignore=shutil.ignore_patterns("resnet34*")))
    whole = (folder / cut).read_bytes()
    (folder / cut).write_bytes(whole[: len(whole) // 2])
    assert "truncated" in refusal(load_model, str(folder / name), cache)
