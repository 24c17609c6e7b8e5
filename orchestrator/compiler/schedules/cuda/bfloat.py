"""The rules of fp16 as those of bf16. To TVM and numpy a half stays a float16, and only its bits differ."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.schedules.backend import PrimFunc, Rule
from orchestrator.compiler.schedules.cuda.kernel import Program, with_programs

_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def converted(rule: Rule) -> Rule:
    def emit(spec: Spec, params: Any) -> PrimFunc:
        function = rule.emit(spec, params)
        return with_programs(function, (replace(each, bfloat=True) for each in Program.of(function)))

    def pack(spec: Spec, params: Any, weights: Array) -> Array:
        assert rule.pack
        with np.errstate(over="ignore"):
            packed = rule.pack(spec, params, weights)
        if packed.dtype != np.float16:
            return packed
        return rule.pack(spec, params, weights.astype(_BFLOAT16).view(np.float16))

    return replace(rule, emit=emit, pack=rule.pack and pack)
