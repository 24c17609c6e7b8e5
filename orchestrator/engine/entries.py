"""Every function that the engine calls in a child process, and the parents that those children fork from.

The controller never imports TVM, so it does not import these modules. mypy still checks each call.
"""

from typing import TYPE_CHECKING

from orch_worker.host.child import Unimported
from orch_worker.host.forker import RUNTIME_ONLY

if TYPE_CHECKING:
    import orchestrator.compiler.peak
    import orchestrator.compiler.search.compile
    import orchestrator.compiler.search.extract_tasks
    import orchestrator.engine.build_child
    import orchestrator.measure.benchmark
    import orchestrator.measure.layers
    import orchestrator.measure.profile
    import orchestrator.measure.reference
    import orchestrator.measure.taps
    import orchestrator.measure.trials
else:
    orchestrator = Unimported("orchestrator")

# For `Session.lease`. Each takes (link, grant, holder, ...), and forks from "rpc".
DESCRIBE = orchestrator.measure.benchmark.describe
BENCHMARK = orchestrator.measure.benchmark.measure
PROFILE = orchestrator.measure.profile.profile
READ_TAPS = orchestrator.measure.taps.read
TIME_KERNELS = orchestrator.measure.trials.profile
TIME_CANDIDATES = orchestrator.measure.trials.time_candidates
AB_TEST = orchestrator.measure.trials.ab_test

# These take (link, ...), and fork from "build".
BUILD = orchestrator.engine.build_child.run
FIND_TAPS = orchestrator.engine.build_child.taps
BUILD_PEAK_PROBE = orchestrator.compiler.peak.build
EXTRACT_TASKS = orchestrator.compiler.search.extract_tasks.run
FIND_SWITCHES = orchestrator.compiler.search.extract_tasks.switches
COMPILE_CANDIDATES = orchestrator.compiler.search.compile.compile_all
PACK_WEIGHTS = orchestrator.compiler.search.compile.pack_all
PROPOSE_CANDIDATES = orchestrator.compiler.search.compile.ask

# These fork from "reference".
REFERENCE = orchestrator.measure.reference.compute
ROUNDING = orchestrator.measure.reference.rounding
LAYER_MISMATCH = orchestrator.measure.layers.mismatch
NATIVELY = orchestrator.measure.reference.natively

# What each parent imports once for all its children, and its environment.
_RPC = ["orchestrator.measure.trials", "orchestrator.fleet.tracker", "orch_worker.server.worker"]
PARENTS = {
    "rpc": (["orch_worker.tvm_runtime", "scipy.special", *_RPC], RUNTIME_ONLY),
    "build": (
        ["orchestrator.compiler.tvm_alone", "orchestrator.engine.build_child"],
        {"TVM_USE_RUNTIME_LIB": "0"},
    ),
    "reference": (["orchestrator.measure.reference"], {}),
}
FOR_TUNING = ["orchestrator.compiler.search.compile", "orchestrator.compiler.search.extract_tasks"]
