import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from orch_worker import sampling
from orchestrator.measure.fidelity import Yardstick, fidelity, is_ruined, judged
from orchestrator.values import Batches, Fidelity

SCORES = np.array([[3.0, 4.0], [4.0, 3.0]], "float32")


def test_the_worst_output_counts_and_a_batchs_filling_has_no_vote():
    ours = [[SCORES, SCORES * 1.1], [SCORES[[1, 1]], SCORES * 1.1]]
    found = fidelity(ours, [[SCORES, SCORES]] * 2, batch=2, samples=3)
    assert (found.snr_db, found.cosine) == pytest.approx((10 * math.log10(100 / 2), 0.99))
    assert found.top1_agreement == pytest.approx(2 / 3)


def test_equal_outputs_have_a_finite_ratio_and_unlike_ones_have_none():
    assert fidelity([[SCORES]], [[SCORES]], 2, 2) == Fidelity(150, 1, 1, 2)
    for unlike in ([SCORES[:1]], [SCORES.astype("int8")], [SCORES, SCORES]):
        assert fidelity([unlike], [[SCORES]], 2, 2) is None


def test_calibration_that_agrees_only_with_itself_is_still_found_out():
    Path("float").write_bytes(sampling.pack([SCORES]))
    yardstick = Yardstick(Path("float"), Batches(None, 2), Path("float"))
    good, clipped = (judged(yardstick, [SCORES * each], [SCORES * 1.01], 2)[0] for each in (0.9, 0.01))
    assert good.snr_db == pytest.approx(40, abs=0.01) and not is_ruined(good) and is_ruined(clipped)


def test_a_masks_huge_values_are_no_signal():
    ours, theirs = (np.append(SCORES * by, np.float32(-1e9)) for by in (1.1, 1))
    assert fidelity([[ours]], [[theirs]], 1, 1).snr_db == pytest.approx(20, abs=0.01)


def test_scores_that_are_lost_beside_their_boxes_ruin_a_detector():
    rng = np.random.default_rng(0)
    head = np.concatenate([rng.uniform(0, 640, (1, 4, 500)), rng.uniform(0, 1, (1, 8, 500))], 1).astype("f4")
    in_steps, nearly = np.round(head / 2.5) * 2.5, head * np.float32(1.01)
    assert [fidelity([[each]], [[head]], 1, 1).snr_db for each in (in_steps, nearly)] == pytest.approx(
        [0, 40], abs=0.01
    )


def test_ranked_rows_have_no_fidelity():
    ours, theirs = [[SCORES[::-1], SCORES * 1.1]], [[SCORES, SCORES]]
    assert fidelity(ours, theirs, 1, 1, [True, False]).snr_db == pytest.approx(20, abs=0.01)
    assert fidelity(ours, theirs, 1, 1, [True, True]) is None


def test_what_a_measuring_process_is_sent_needs_no_onnx():
    code = "import sys, orchestrator.measure.values; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
