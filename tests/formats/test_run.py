import json
import math
import re
import uuid
from dataclasses import replace
from pathlib import Path

from orchestrator.formats.flat import to_records
from orchestrator.formats.portable import PortableRun
from orchestrator.formats.run import EXPORTED_RUN, run_record
from orchestrator.history.pairing import pair
from orchestrator.report.json.comparisons import pair_record
from orchestrator.store import Store
from orchestrator.values import Accuracy, Check, Fidelity
from tests.store.sample_values import FAILED, cell, outcome, submit


def stored(*results):
    with Store.open() as store:
        return submit(store, *results)


def test_record_tells_time_per_batch_from_time_per_item():
    [run] = stored((cell(batch=8), outcome(20)))
    record = run_record(run, samples=True)
    assert (record["latency_ms"]["median"], record["per_item_ms"], record["throughput_per_s"]) == (
        20,
        2.5,
        400,
    )
    assert record["kernels"] == {"tuned": 1, "ruled": 1, "unscheduled": 1}
    assert record["samples_ms"] == [list(each.samples_ms) for each in outcome(20).rounds]
    assert "samples_ms" not in run_record(run)


def test_every_run_has_the_same_fields_in_strict_json():
    ok, failed = stored((cell(), outcome()), (cell(runtime="onnxruntime"), FAILED))
    nan = replace(ok, outcome=outcome(check=Check("failed", math.nan, math.inf)))
    records = [run_record(run, samples=True) for run in (ok, failed, nan)]
    assert json.loads(json.dumps(records, allow_nan=False)) == records
    assert records[0].keys() == records[1].keys()
    assert (records[1]["latency_ms"], records[1]["artifact"]["uploaded_bytes"]) == (None, 0)


def test_fidelity_and_accuracy_survive_the_database_and_an_export():
    plain = outcome()
    judged = replace(plain.measurement, fidelity=Fidelity(31.0, 0.99, None, 8), accuracy=Accuracy(0.5, 8))
    [run] = stored((cell(), replace(plain, measurement=judged)))
    written = EXPORTED_RUN.write(PortableRun(uuid.uuid4(), None, run))
    assert run.outcome.measurement == EXPORTED_RUN.read(written).run.outcome.measurement == judged
    assert to_records([run])[0]["fidelity.snr_db"] == 31


def test_every_field_is_documented():
    [run] = stored((cell(), outcome()))
    documented = set(
        re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/reference/json.md").read_text())
    )
    record = run_record(run, samples=True) | pair_record(pair(run, run))
    nested = ("latency_ms", "phases_ms", "check", "artifact", "kernels", "worker", "hashes")
    assert {*record, *(key for name in nested for key in record[name])} <= documented
