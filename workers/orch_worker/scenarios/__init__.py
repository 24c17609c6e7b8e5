"""The ways to drive a model. Each module has a `measure` like `back_to_back`'s, which is a whole round."""

BACK_TO_BACK, GENERATE = "back_to_back", "generate"
SCENARIOS = {
    BACK_TO_BACK: "orch_worker.scenarios.back_to_back",
    GENERATE: "orch_worker.scenarios.generate",
}
