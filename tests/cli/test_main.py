import os
import re
from pathlib import Path

import pytest

from orchestrator.measure.warnings import CATALOGUE
from orchestrator.request import OPTIONS
from tests.cli import reference
from tests.support import orch, orch_json

ROOT = Path(__file__).parents[2]
DOCS = "".join(path.read_text() for path in ROOT.glob("docs/**/*.md"))


@pytest.mark.parametrize("command", ["--help", "history", "models", "devices"])
def test_reading_commands_never_import_tvm(command):
    imports = orch(command, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imports
    assert not re.search(r"\| +(tvm|tvm_ffi|onnx|onnxruntime)$", imports, re.MULTILINE)


def test_the_reference_of_commands_is_todays():
    assert reference.PAGE.read_text() == reference.page(), "run: python -m tests.cli.reference"


def test_every_warning_is_in_the_docs():
    for rule in CATALOGUE:
        assert f"`{rule.__name__}`" in DOCS


def test_every_link_in_the_docs_has_its_file_and_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                known = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in known, f"{page.name}: {path}#{anchor}"


def test_help_of_submit_opens_with_five_flags_and_hides_none():
    panels = orch("submit", "--help").stdout.split("\n\n")
    flags = [re.findall(r"^  (--[a-z-]+)", each, re.MULTILINE) for each in panels]
    assert next(filter(None, flags)) == ["--devices", "--batch", "--shape", "--precision", "--runtimes"]
    assert {each.flag for each in OPTIONS.values()} < {flag for each in flags for flag in each}


@pytest.mark.parametrize("group", ["", "db", "profiles", "tuning", "workers", "tracker"])
def test_no_command_has_its_summary_cut_short(group):
    assert "..." not in orch(*group.split(), "--help").stdout.partition("Commands:")[2]


def test_help_fits_80_columns():
    assert max(map(len, orch("submit", "--help").stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("typed", "offered"), [("submit resnet5", "resnet50"), ("submit x --devices a,l", "a,local")]
)
def test_the_shell_completes_models_and_devices(typed, offered):
    line = {
        "_ORCH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"orch {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert orch(env={**os.environ, **line}).stdout.split() == [offered]


def test_with_no_config_there_is_this_cpu():
    local = orch_json("devices")["devices"][0]
    assert (local["name"], local["total"], local["free"], local["queued"]) == ("local", 1, 1, 0)
    assert "resnet50" in [model["name"] for model in orch_json("models")["models"]]
