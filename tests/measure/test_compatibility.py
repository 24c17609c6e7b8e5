from dataclasses import replace

import pytest

from orch_worker.hardware import nvrtc
from orch_worker.protocol import FaultError, WorkerInfo
from orch_worker.tasks.rounds import explained
from orchestrator.compiler.target import targets
from orchestrator.measure.compatibility import require_fit, require_one_kind, target_of, usable_runtimes

HOST = {"arch": "x86_64", "os": "Linux", "cpu": "a CPU"}


def card(name="Tesla P4", capability="6.1", **software):
    software = {"driver": "535.104.05", "cuda_runtime": "12", "nvrtc": "12.9", **software}
    known = {key: value for key, value in software.items() if value}
    return WorkerInfo("w", hardware={**HOST, "gpu": name, "compute_capability": capability}, software=known)


def test_the_workers_card_decides_the_target_and_with_no_count_of_cores_pascal_cards_share_it():
    p4, ti = (target_of("d", None, [card(name)]) for name in ("Tesla P4", "GeForce GTX 1080 Ti"))
    assert p4 == ti == target_of("d", targets.from_config("cuda"), [card()])
    assert targets.describe(p4) == "cuda sm_61"
    require_fit(card(), "tvm", p4, stock=False)


@pytest.mark.parametrize(
    ("worker", "target", "message"),
    [
        (card(), "llvm", "is the GPU Tesla P4"),
        (WorkerInfo("w", hardware=HOST), "cuda -arch=sm_61", "no GPU"),
        (card(), "cuda -arch=sm_75", "which is sm_61"),
        (card("H100", "9.0"), "cuda -arch=sm_61", "which is sm_90"),
        (card("B300", "10.3"), "cuda -arch=sm_100a", "which is sm_103"),
        (card(cuda_runtime=None), "cuda -arch=sm_61", "no CUDA runtime"),
        (card(cuda_runtime="13", driver="580.1"), "cuda -arch=sm_61", "needs 12"),
        (card(driver="470.57"), "cuda -arch=sm_61", "install R525 or newer"),
    ],
)
def test_what_cannot_run_is_refused_with_the_fix(worker, target, message):
    with pytest.raises(FaultError, match=message):
        require_fit(worker, "tvm", targets.from_config(target), stock=False)


@pytest.mark.parametrize(
    ("cpu_builds", "usable"),
    [("onnxruntime", ["tvm", "torch", "torch-eager"]), ("torch", ["tvm", "onnxruntime"])],
)
def test_all_runtimes_of_a_card_are_those_that_can_use_it(cpu_builds, usable):
    installed = ["tvm", "onnxruntime", "torch", "torch-eager", "torch-compile", "openvino"]
    assert usable_runtimes(replace(card(cpu_builds=cpu_builds), runtimes=installed)) == usable


def test_ptx_runs_on_any_later_card():
    worker = card("H100", "9.0", driver="580.1")
    assert require_fit(worker, "tvm", targets.from_config("cuda -arch=compute_61"), stock=False) is None


def test_ptx_that_the_driver_cannot_translate_names_the_fix():
    fault = explained("tvm", "cuModuleLoadData failed with error: CUDA_ERROR_UNSUPPORTED_PTX_VERSION")
    assert (fault.code, "driver is too old" in fault.message) == ("no_gpu", True)


def test_one_side_must_have_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: None)
    require_fit(card(), "tvm", targets.known("p4"), stock=False)
    with pytest.raises(FaultError, match="NVRTC"):
        require_fit(card(nvrtc=None), "tvm", targets.known("p4"), stock=False)


def test_unequal_workers_are_not_one_device():
    require_one_kind("d", [card(), card()])
    for pair in ([card(), card("GTX 1080 Ti")], [WorkerInfo("w", threads=n, hardware=HOST) for n in (1, 2)]):
        with pytest.raises(FaultError, match="make a device of each kind"):
            require_one_kind("d", pair)
