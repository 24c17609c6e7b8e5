"""The ways to drive a model. Each module has a `measure` like `back_to_back`'s, which is a whole round."""

BACK_TO_BACK, GENERATE, UNDER_LOAD = "back_to_back", "generate", "under_load"
SCENARIOS = {
    BACK_TO_BACK: "orch_worker.scenarios.back_to_back",
    GENERATE: "orch_worker.scenarios.generate",
    UNDER_LOAD: "orch_worker.scenarios.under_load",
}


def loadgen_has_wheel(arch: str, on_mac: bool, python: tuple[int, ...]) -> bool:
    return arch == ("arm64" if on_mac else "x86_64") and python < (3, 14)
