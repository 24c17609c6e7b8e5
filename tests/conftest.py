import os
import signal

import pytest
from hypothesis import settings

from orch_worker.hardware import gpu
from tests.support import dense_model

pytest_plugins = ["tests.postgres"]

os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"  # or `import tvm` would build an extension for torch

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu.names():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keep every test away from the user's own state, config and host locks."""
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ORCH_LOCK_DIR", str(tmp_path / "locks"))
    for name in ("ORCH_CONFIG", "ORCH_DB", "PYTHON"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def model(tmp_path, private_home, shared_cache):
    """A small model that is built once for all the tests that use it."""
    private_home.mkdir(exist_ok=True)
    (private_home / "cache").symlink_to(shared_cache)
    return dense_model(tmp_path / "dense.onnx")
