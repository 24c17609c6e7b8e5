"""Every stored format, as a release wrote it. Never regenerate a sample: add a new one beside it."""

import json
import shutil
import sqlite3
import statistics
import struct
from contextlib import closing
from pathlib import Path

import pytest

import orchestrator
from orch_db import schema
from orch_worker import protocol
from orchestrator.deploy import manifest
from orchestrator.formats import portable, tuning
from orchestrator.history.transfer import import_file
from orchestrator.request import ModelEntry, Request
from orchestrator.store import Store
from orchestrator.values import Prediction

FROZEN = Path(__file__).with_name("frozen")


def frozen_database(version="0005"):
    with closing(sqlite3.connect("frozen.db")) as raw:
        raw.executescript((FROZEN / f"database-{version}.sql").read_text(encoding="utf-8"))
    return "frozen.db"


def test_each_current_version_has_a_sample_and_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/reference/formats.md").read_text(encoding="utf-8")
    for name in (
        f"database-{schema.REVISION}.sql",
        f"export-{portable.VERSION}.json",
        f"tuning-{tuning.VERSION}.json",
        f"manifest-{manifest.VERSION}.json",
        f"protocol-{protocol.VERSION}.json",
    ):
        assert (FROZEN / name).is_file() and f"`{name}`" in docs


def test_database_and_export_keep_their_request_top_5_and_profile():
    assert import_file(FROZEN / "export-1-profiles.json", "imported.db").profiles == 1
    for db in (frozen_database(), "imported.db"):
        with Store.open(db) as store:
            request, run, profile = (
                Request.from_json(store.job(1).request),
                store.run(1),
                store.profiles.get(1),
            )
        assert (request.shapes, request.pretrained) == ({"input.1": (1, 3, 224, 224)}, True)
        assert request.entries == (ModelEntry("bert", batches=(8,)),)
        assert run.outcome.top5 == (Prediction(285, "Egyptian cat", 9.5, 0.96),)
        assert (profile.run, profile.calls) == (1, ("conv_0", "matmul_1", "conv_0", "take"))
        assert profile.rounds[0].calls_ms == (1.0, 0.5, 2.0, 0.5)


def test_database_and_export_keep_their_paired_rounds():
    new = json.loads((FROZEN / "export-2.json").read_text())["runs"][1]
    (ratios,) = new["pairing"]["ratios"]
    import_file(FROZEN / "export-2.json", "imported.db")
    for db in (frozen_database("0006"), "imported.db"):
        (cell,) = orchestrator.gate(1, db=db).cells
        assert (cell.result, cell.baseline.id, cell.pair.paired) == ("regression", 1, True)
        assert cell.comparison.ratio == pytest.approx(statistics.median(ratios))
        assert list(cell.run.outcome.measurement.pairing.bursts) == new["pairing"]["bursts"]


def test_database_keeps_its_load_and_the_view_agrees_with_it():
    with Store.open(frozen_database("0007")) as store:
        run = store.run(1)
    load, median = run.outcome.measurement.load, run.outcome.measurement.latency_ms.median
    assert (run.cell.workload.batch, load.rate_per_s) == (4, 200)
    with closing(sqlite3.connect("frozen.db")) as raw:
        row = raw.execute("SELECT throughput_per_s, per_item_ms FROM v_runs").fetchone()
    assert row == pytest.approx((load.served_per_s, median))


def test_database_and_tuning_export_keep_their_record():
    [record] = tuning.read(FROZEN / "tuning-1.json")
    assert (record.choice.rule, record.default_ms, record.tuned_ms) == ("matmul", 2.0, 1.5)
    with Store.open(frozen_database()) as store:
        assert store.tuning.records(record.hardware) == [record]
        [trial] = store.tuning.trials(record.hardware, record.kernel, "rules")
    assert (trial.choice, trial.status, trial.ratio) == (record.choice, "kept", 0.75)


def test_manifest_keeps_every_field():
    shutil.copy(FROZEN / "manifest-1.json", "manifest.json")
    written = json.loads(Path("manifest.json").read_text())
    read = manifest.read(Path()).model_dump(mode="json", exclude_unset=True)
    assert read == written


def test_messages_of_the_protocol_keep_every_field():
    for sent in json.loads((FROZEN / "protocol-1.json").read_text()):
        header = json.dumps(sent).encode()
        kind, fields, payload = protocol.decode(struct.pack("<I", len(header)) + header + b"raw")
        message = protocol.build(protocol.REQUESTS.get(kind) or getattr(protocol, kind), fields)
        kind, again, _ = protocol.decode(protocol.encode(message))
        assert [kind, {name: again[name] for name in fields}] == sent and payload == b"raw"
