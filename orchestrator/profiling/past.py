"""A stored run's own artifact and inputs."""

from orch_worker.host.cache import Cache
from orchestrator.engine import plan
from orchestrator.engine.against import cached, library_of
from orchestrator.errors import InputError
from orchestrator.home import Place
from orchestrator.jobs.rerun import plan_rerun
from orchestrator.measure.values import ReadyProfile
from orchestrator.text import ONE_STEP
from orchestrator.values import Blob, Job, Run


def subject_of(run: Run, job: Job, cache: Cache, config: Place) -> ReadyProfile:
    """Find a run's artifact and inputs.

    Nothing is built: another compiler or other tuning records would give other kernels.
    """
    artifact = run.outcome.artifact
    if run.cell.runtime != "tvm":
        raise InputError(f"run {run.id} is of {run.cell.runtime}, whose kernels are not ours; name a tvm run")
    if run.cell.workload.tokens:
        raise InputError(f"run {run.id} generated tokens; profile one step of its model, {ONE_STEP}")
    if artifact is None:
        raise InputError(f"run {run.id} ({run.outcome.status}) has no artifact; see: orch show {run.id}")
    library = library_of(artifact, cache)
    if library is None:
        raise InputError(
            f"the artifact of run {run.id} is not in this machine's cache: it was evicted, or built "
            f"elsewhere; make a new run to profile with: orch rerun {run.id}"
        )
    return ReadyProfile(run.cell, artifact, library, _feed(run, job, cache, config), run)


def _feed(run: Run, job: Job, cache: Cache, config: Place) -> Blob:
    workload = run.cell.workload
    if feed := cached(cache, ".npz", workload.inputs_hash):
        return feed
    gone = f"the inputs of run {run.id} have left the cache, and cannot be made again"
    try:
        again = plan.prepare_workloads(plan_rerun(run, job, config)[0], 1, cache)[0]
    except InputError as error:
        raise InputError(f"{gone}: {error.__cause__ or error}") from error
    if again.workload.inputs_hash != workload.inputs_hash:
        raise InputError(f"{gone}, as its files have changed; make a new run with: orch rerun {run.id}")
    return again.files.feed
