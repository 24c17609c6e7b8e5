"""What a job's options mean for a submitted library. Every job imports this, so it stays light."""

from collections.abc import Iterator, Mapping, Sequence

from orch_worker.host.cache import Cache
from orchestrator.deploy import recognize
from orchestrator.deploy.prebuilt import Library, Prebuilt
from orchestrator.errors import InputError
from orchestrator.models.source import Shape, Source
from orchestrator.request import ModelEntry, Request
from orchestrator.text import quoted
from orchestrator.values import Model, Workload, WorkloadFiles


def load_library(spec: str, cache: Cache, name: str | None) -> tuple[Model, Library] | None:
    """Load the library or built folder that `spec` names. None if it names something else, or nothing."""
    if (path := recognize.find(spec)) is None:
        return None
    from orchestrator.deploy import loading

    return loading.load(path, cache, name)


def check_options(request: Request, sources: Sequence[Source]) -> None:
    """Refuse options that a library cannot take.

    Options for building go to a job's other models; with none, they would be ignored in silence.
    """
    libraries = [source for source in sources if isinstance(source, Library)]
    if not libraries:
        return
    name, default = quoted(libraries[0].name), Request()
    baselines = len(libraries) == len(sources) and request.runtimes != default.runtimes
    if baselines or "tvm" not in request.runtimes:
        raise InputError(
            f"{name} is a compiled library, which only tvm can run; "
            "for a baseline, submit its model beside it, with tvm among --runtimes"
        )
    if len(libraries) < len(sources):
        return
    precisions = {library.precision for library in libraries}
    given_flags = {
        "--schedule": request.schedules != default.schedules,
        "--precision": set(request.precisions_of("fp32")) not in ({"fp32"}, precisions),
        "--calibration": request.calibration,
        "--dataset": request.dataset,
        "--tuning-log": request.tuning_log,
    }
    if flag := next((flag for flag, is_given in given_flags.items() if is_given), None):
        raise InputError(
            f"{flag} cannot apply to {name}, which is already compiled; drop it, or submit the model"
        )


def prepare_library(
    model: Model, library: Library, cache: Cache, entry: ModelEntry, shapes: Mapping[str, Shape]
) -> Iterator[tuple[Workload, WorkloadFiles, Prebuilt]]:
    from orchestrator.deploy import feeds

    return feeds.workloads_of(model, library, cache, entry, shapes)
