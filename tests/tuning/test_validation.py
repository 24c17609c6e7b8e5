"""Which changes to a model's outputs cost a candidate its place."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from orch_worker import sampling
from orchestrator.measure.check import Rounding, bounds_of
from orchestrator.measure.values import Reference
from orchestrator.tuning.validation import Validator


@pytest.mark.parametrize(("error", "wrong"), [(0.03, False), (0.3, True)])
def test_a_candidate_may_move_an_int8_model_as_far_as_its_own_rounding_does(error, wrong):
    expected, present, challenger = np.random.default_rng(0).normal(size=(3, 1000)).astype("float32")
    (path := Path("reference.npz")).write_bytes(sampling.pack([expected]))
    fitted = Reference(path, "", bounds=(bounds_of(expected, 1e-3, Rounding(0.1, 0.025)),))
    validator = Mock()
    validator.prepared.workload.precision = "int8"
    validator.reference.result.return_value = Reference(path, "")
    validator.with_rounding().result.return_value = fitted
    sides = Mock(outputs=[expected + 0.03 * present]), Mock(outputs=[expected + error * challenger])
    assert bool(Validator._wrongness(validator, *sides)) == wrong
