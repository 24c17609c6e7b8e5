"""The tables. A change here needs a migration and a new REVISION. The views are in the migrations."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index, Table

from orch_db.types import Doubles, Json, Real, Text, Utc

REVISION = "0007"  # revisions count up, so a larger one is from a newer release
VERSION_TABLE = "orch_version"  # not Alembic's default, which another program's database may have too

LATENCY = ("median", "ci_low", "ci_high", "mean", "std", "min", "max", "p90", "p95", "p99")
PHASES = ("load", "first_run", "copy_in", "copy_out", "end_to_end")

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)


def _required(name: str, kind: Any, *more: Any) -> Column[Any]:
    return Column(name, kind, *more, nullable=False)


jobs = Table(
    "jobs",
    metadata,
    Column("id", sa.Integer, primary_key=True),
    Column("uuid", sa.Uuid, nullable=False, unique=True),  # the same in every database that holds this job
    _required("status", Text),
    _required("username", Text),
    _required("host", Text),
    _required("controller", Json),  # the process on that host: its pid and its start time
    _required("sitting", sa.Integer),  # 1, and one more for each resume; only its controller may write
    _required("seen_at", Utc),  # the controller's last sign of life, for readers on other hosts
    _required("command", Text),
    _required("request", Json),
    _required("created_at", Utc),
    Column("ended_at", Utc),
    Index("ix_jobs_status", "status", "host"),
    Index("ix_jobs_time", "created_at", "id"),
    sqlite_autoincrement=True,  # never reuse an id
)

# Many runs share a workload, an artifact or a worker. Those rows never change, and `digest` is a hash of
# the rest, so they are the same in every database.
workloads = Table(
    "workloads",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("model", Text),
    _required("source", Text),
    _required("graph_hash", Text),
    _required("weights_hash", Text),
    _required("parameters", sa.BigInteger),
    _required("batch", sa.Integer),
    _required("precision", Text),
    _required("inputs", Json),
    _required("inputs_hash", Text),
    Index("ix_workloads_source", "source", "model"),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("key", Text),
    _required("sha256", Text),
    _required("size", sa.BigInteger),
    _required("target", Text),
    _required("kernels", Json),
)

workers = Table(
    "workers",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("id", Text),
    Column("host", Text),
    Column("threads", sa.Integer),
    _required("hardware", Json),
    _required("software", Json),
)

runs = Table(
    "runs",
    metadata,
    Column("id", sa.Integer, primary_key=True),
    Column("uuid", sa.Uuid, nullable=False, unique=True),
    _required("job_id", sa.Integer, ForeignKey("jobs.id", ondelete="CASCADE")),
    _required("workload", Text, ForeignKey("workloads.digest")),
    _required("model", Text),  # the workload's, repeated for the indexes
    _required("device", Text),
    _required("runtime", Text),
    Column("schedule", Text),
    _required("cell_key", Text),  # equal where a later run supersedes an earlier one
    Column("repeat_key", Text),  # equal for `ok` runs of the same code on the same worker
    _required("status", Text),
    Column("error", Text),
    Column("error_code", Text),
    _required("created_at", Utc),
    Column("started_at", Utc),
    Column("ended_at", Utc),
    *(Column(f"{name}_ms", Real) for name in (*LATENCY, *PHASES)),
    Column("round_medians_ms", Doubles),
    Column("samples", sa.Integer),
    Column("outliers", sa.Integer),
    Column("stopped", Text),
    Column("telemetry", Json),
    _required("check_status", Text),
    Column("check_max_abs_error", Real),
    Column("check_tolerance", Real),
    Column("check_reference", Text),
    Column("check_reason", Text),
    Column("artifact", Text, ForeignKey("artifacts.digest")),
    Column("build_seconds", Real),
    Column("cached", sa.Boolean),
    _required("uploaded_bytes", sa.BigInteger),
    Column("worker", Text, ForeignKey("workers.digest")),
    _required("warnings", Json),
    _required("queue_seconds", Real),
    _required("attempts", sa.Integer),
    Column("top5", Json),
    Column("pairing", Json),
    # Each ends in the order of listings, so that a page of history reads a page of an index.
    Index("ix_runs_time", "created_at", "id"),
    Index("ix_runs_job", "job_id", "created_at", "id"),
    Index("ix_runs_model", "model", "created_at", "id"),
    Index("ix_runs_device", "device", "created_at", "id"),
    Index("ix_runs_model_device", "model", "device", "created_at", "id"),
    Index("ix_runs_runtime", "runtime", "created_at", "id"),
    Index("ix_runs_status", "status", "created_at", "id"),
    Index("ix_runs_cell", "model", "status", "cell_key", "created_at", "id"),
    Index("ix_runs_repeat", "repeat_key", "created_at", "id"),
    # Without these, deleting a row that runs could refer to reads every run.
    *(Index(f"ix_runs_{name}", name) for name in ("workload", "artifact", "worker")),
    sqlite_autoincrement=True,
)

rounds = Table(
    "rounds",
    metadata,
    Column("run_id", sa.Integer, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", sa.Integer, primary_key=True),
    _required("samples_ms", Doubles),
    _required("calls_per_sample", sa.Integer),
    *(Column(f"{name}_ms", Real) for name in PHASES),
    _required("started_s", Real),
    _required("telemetry", Json),
)

tags = Table(
    "tags",
    metadata,
    Column("run_id", sa.Integer, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    _required("value", Text),
    _required("created_at", Utc),  # the run's, repeated for the index
    Index("ix_tags_pair", "key", "value", "created_at", "run_id"),
)

profiles = Table(
    "profiles",
    metadata,
    Column("id", sa.Integer, primary_key=True),
    Column("uuid", sa.Uuid, nullable=False, unique=True),
    Column("run_id", sa.Integer, ForeignKey("runs.id", ondelete="CASCADE")),  # NULL: a model was named
    _required("workload", Text, ForeignKey("workloads.digest")),
    _required("device", Text),
    _required("schedule", Text),
    _required("artifact", Text, ForeignKey("artifacts.digest")),
    _required("build_seconds", Real),
    _required("cached", sa.Boolean),
    _required("worker", Text, ForeignKey("workers.digest")),
    _required("lease", Text),
    _required("method", Text),
    _required("calls", Json),
    _required("rounds", Json),
    _required("peak", Json),
    _required("warnings", Json),
    _required("username", Text),
    _required("command", Text),
    _required("created_at", Utc),
    Index("ix_profiles_time", "created_at", "id"),
    *(Index(f"ix_profiles_{name}", name) for name in ("run_id", "workload", "artifact", "worker")),
    sqlite_autoincrement=True,
)

# What tuning found. `hardware` is a hash of `hardware_facts`, and `kernel` is a kernel's key.
tuning_records = Table(
    "tuning_records",
    metadata,
    Column("hardware", Text, primary_key=True),
    Column("kernel", Text, primary_key=True),
    _required("hardware_facts", Json),
    _required("model", Text),  # the one that it was tuned in; it serves any model with this kernel
    _required("operators", Json),
    _required("shapes", Text),
    Column("rule", Text),  # NULL: the kernel was searched, and its default won
    Column("params", Text),
    Column("default_ms", Real),
    Column("tuned_ms", Real),
    _required("trials", sa.Integer),
    _required("username", Text),
    _required("created_at", Utc),
)

tuning_trials = Table(
    "tuning_trials",
    metadata,
    Column("hardware", Text, primary_key=True),
    Column("kernel", Text, primary_key=True),
    Column("digest", Text, primary_key=True),  # of the rule, its parameters and the code that they gave
    _required("rule", Text),
    _required("params", Text),
    _required("status", Text),
    Column("ratio", Real),  # its time over the default's, measured side by side
    Column("ms", Real),
    _required("created_at", Utc),
)
