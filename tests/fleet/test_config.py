import codecs
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.fleet import config

PLAIN = "[devices.one-core]\nprice = 699\nworkers = [{ threads = 1 }]\n"


def load(data):
    Path("fleet.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return config.load("fleet.toml")


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("devices", "Devices").replace("threads", "THREADS"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert load(data) == load(PLAIN)
    assert load(data).devices["one-core"].workers[0].threads == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[devices.a]\nworkers = [{ thread = 1 }]",
            r'devices.a.workers\[0\]: unknown key "thread" .*"threads"',
        ),
        ("[device.a]", 'did you mean "devices"'),
        ('[devices."a:b"]', "cannot name a device"),
        ("[devices.all]", "every device"),
        ("[devices.a]\nworkers = [{ threads = 0 }]", "greater than or equal to 1, not 0"),
        ("[devices.a]\nworkers = [{ threads = true }]", "integer"),
        ("[devices.a]\nworkers = [{ threads = 2, cores = [0] }]", "2 threads need 2 cores"),
        ("[devices.a]\ntarget = 3", "TVM tag or a table"),
        ("[devices]\na = 3", "should be a table"),
        ("[tracker]\nport = 70000", "tracker.port"),
        ("[devices.a\n", "line 1"),
        ("[tracker]\nhost = \u201chub\u201d", "straight quotes"),
        (b"# caf\xe9", "save the file as UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested too deeply|not valid TOML", id="nested"),
        pytest.param("#" * (2 << 20), "limit of 1 MB", id="huge"),
    ],
)
def test_a_bad_file_gets_one_line(text, message):
    with pytest.raises(InputError, match=message) as error:
        load(text)
    assert "\n" not in str(error.value) and "fleet.toml" in str(error.value)


def test_only_a_file_that_was_asked_for_must_exist():
    assert config.load(None).devices == {}
    with pytest.raises(InputError, match=r"cannot read .*missing\.toml"):
        config.load("missing.toml")


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("configs/*.toml")), ids=lambda p: p.name
)
def test_every_example_fleet_loads(path):
    assert config.load(path).devices
