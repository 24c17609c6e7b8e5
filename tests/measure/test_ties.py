"""What the check allows of a detector's rows, and what it does not."""

import numpy as np
import pytest

from orchestrator.measure.check import TOLERANCE, check_outputs, in_one_order, plain_bounds

COUNT = 40


def detections():
    """Boxes, scores and labels. Rows 10 and 11 are nearly tied."""
    rng = np.random.default_rng(0)
    scores = np.linspace(0.9, 0.3, COUNT, dtype=np.float32)
    scores[11] = scores[10] - np.float32(1e-7)
    return [rng.uniform(0, 640, (COUNT, 4)).astype(np.float32), scores, rng.integers(80, size=COUNT)]


def swapped(outputs, a, b):
    order = np.arange(COUNT)
    order[[a, b]] = b, a
    return [each[order] for each in outputs]


def other_box(outputs, *rows):
    boxes = outputs[0].copy()
    boxes[list(rows)] += 200
    return [boxes, *outputs[1:]]


def in_one_table(outputs):
    """As YOLO's exports give them: one tensor, padded with zeros."""
    table = np.column_stack(outputs).astype(np.float32)
    return [np.pad(table, ((0, 50 - len(table)), (0, 0)))[None]]


def verdict(actual, expected, precision="fp32", ranked=True):
    bounds = plain_bounds(expected, TOLERANCE[precision], [ranked] * len(expected))
    check = check_outputs(actual, expected, precision, "", bounds)
    return "in part" if check.status == "passed" and check.reason else check.status


@pytest.mark.parametrize("form", [list, in_one_table])
@pytest.mark.parametrize(
    ("change", "precision", "wanted"),
    [
        (lambda found: swapped(found, 10, 11), "fp32", "passed"),
        (lambda found: swapped(found, 20, 21), "fp32", "failed"),
        (lambda found: swapped(found, 20, 21), "fp16", "failed"),
        (lambda found: [swapped(found, 10, 11)[0], *found[1:]], "fp32", "failed"),  # boxes leave their labels
        (lambda found: other_box(found, 10), "fp32", "failed"),
        (lambda found: [each[:-1] for each in found], "fp32", "failed"),
        (lambda found: [np.delete(each, 5, 0) for each in found], "fp32", "failed"),
        (lambda found: [np.delete(each, 5, 0) for each in found], "fp16", "in part"),
        (lambda found: other_box(found, *range(5)), "fp16", "failed"),
        (lambda found: other_box(found, 3, 7), "fp16", "in part"),
        (lambda found: other_box(found, 3, 7, 9), "fp16", "failed"),
        (lambda found: [each[:-4] for each in found], "fp16", "failed"),  # a higher threshold of score
        (lambda found: [found[0], found[1] * np.where(found[1] > 0.89, 1.1, 1), found[2]], "fp16", "failed"),
        (lambda found: [found[0], found[1] * 1.01, found[2]], "fp32", "failed"),
        (lambda found: [found[0], found[1] * 1.1, found[2]], "fp16", "failed"),
        (lambda found: [*found[:2], found[2] + 1], "bf16", "failed"),
    ],
)
def test_only_near_ties_excuse_other_rows(change, precision, wanted, form):
    assert verdict(form(change(detections())), form(detections()), precision) == wanted


@pytest.mark.parametrize(("form", "wanted"), [(list, "in part"), (in_one_table, "failed")])
def test_another_row_may_win_a_tie_at_the_cut_of_a_table_that_is_full(form, wanted):
    assert verdict(form(other_box(detections(), COUNT - 1)), form(detections())) == wanted


@pytest.mark.parametrize(("column", "error"), [(4, 0.1), (5, 1)])
def test_the_score_and_the_class_of_a_lone_box_are_checked(column, error):
    expected = in_one_table([[[310.2, 220.7, 590.1, 633.5]], [0.9], [0]])
    actual = expected[0] * np.float32(1.002)
    assert verdict([actual], expected, "fp16") == "passed"
    actual[0, 0, column] += error
    assert verdict([actual], expected, "fp16") == "failed"


def test_rows_that_no_ranking_orders_may_not_move():
    assert verdict(swapped(detections(), 10, 11), detections(), ranked=False) == "failed"


def test_a_swap_does_not_count_as_rounding():
    first, second = in_one_order([detections(), swapped(detections(), 10, 11)], [True] * 3)
    assert all(map(np.array_equal, first, second))
