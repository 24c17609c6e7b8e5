"""The TIR passes for a CPU module.

Our kernels are written flat, vectorized and unrolled. TVM's sixty lowering passes would take most of a
build to find nothing to do in them, so they get only a calling convention.
"""

from typing import Any

import tvm
from tvm import relax, tirx

PIPELINE = "orch_cpu"
LOWERED = "orch.lowered"  # the attribute that marks our kernels


def finalize(module: Any, target: Any) -> Any:
    return tvm.transform.Sequential(relax.backend.cpu_generic.pipeline.finalize_passes(target))(module)


def _pipeline() -> tuple[Any, Any, Any]:
    stock, finalize_host, finalize_device = tirx.get_tir_pipeline("default")

    def lower(module: Any, _context: Any) -> Any:
        ours = tirx.transform.Filter(lambda function: LOWERED in function.attrs)(module)
        others = tirx.transform.Filter(lambda function: LOWERED not in function.attrs)(module)
        lowered = tirx.transform.MakePackedAPI()(ours)
        lowered.update(stock(others))
        return lowered

    return tvm.transform.module_pass(lower, opt_level=0), finalize_host, finalize_device


tirx.register_tir_pipeline(PIPELINE, _pipeline)
