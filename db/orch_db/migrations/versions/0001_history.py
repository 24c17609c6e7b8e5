"""Create the history of jobs and runs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("uuid", sa.Uuid, nullable=False, unique=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("username", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("controller", sa.JSON, nullable=False),
        sa.Column("sitting", sa.Integer, nullable=False),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        sa.Column("command", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("ended_at", sa.DateTime),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_status", "jobs", ["status", "host"])
    op.create_table(
        "workloads",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("graph_hash", sa.Text, nullable=False),
        sa.Column("weights_hash", sa.Text, nullable=False),
        sa.Column("parameters", sa.BigInteger, nullable=False),
        sa.Column("batch", sa.Integer, nullable=False),
        sa.Column("precision", sa.Text, nullable=False),
        sa.Column("inputs", sa.JSON, nullable=False),
        sa.Column("inputs_hash", sa.Text, nullable=False),
    )
    op.create_index("ix_workloads_source", "workloads", ["source", "model"])
    op.create_table(
        "artifacts",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("kernels", sa.JSON, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("host", sa.Text),
        sa.Column("threads", sa.Integer),
        sa.Column("hardware", sa.JSON, nullable=False),
        sa.Column("software", sa.JSON, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("uuid", sa.Uuid, nullable=False, unique=True),
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("workload", sa.Text, sa.ForeignKey("workloads.digest"), nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("runtime", sa.Text, nullable=False),
        sa.Column("schedule", sa.Text),
        sa.Column("cell_key", sa.Text, nullable=False),
        sa.Column("repeat_key", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("error_code", sa.Text),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("started_at", sa.DateTime),
        sa.Column("ended_at", sa.DateTime),
        sa.Column("median_ms", sa.Double),
        sa.Column("ci_low_ms", sa.Double),
        sa.Column("ci_high_ms", sa.Double),
        sa.Column("mean_ms", sa.Double),
        sa.Column("std_ms", sa.Double),
        sa.Column("min_ms", sa.Double),
        sa.Column("max_ms", sa.Double),
        sa.Column("p90_ms", sa.Double),
        sa.Column("p95_ms", sa.Double),
        sa.Column("p99_ms", sa.Double),
        sa.Column("load_ms", sa.Double),
        sa.Column("first_run_ms", sa.Double),
        sa.Column("copy_in_ms", sa.Double),
        sa.Column("copy_out_ms", sa.Double),
        sa.Column("end_to_end_ms", sa.Double),
        sa.Column("round_medians_ms", sa.LargeBinary),
        sa.Column("samples", sa.Integer),
        sa.Column("outliers", sa.Integer),
        sa.Column("stopped", sa.Text),
        sa.Column("telemetry", sa.JSON),
        sa.Column("check_status", sa.Text, nullable=False),
        sa.Column("check_max_abs_error", sa.Double),
        sa.Column("check_tolerance", sa.Double),
        sa.Column("check_reference", sa.Text),
        sa.Column("check_reason", sa.Text),
        sa.Column("artifact", sa.Text, sa.ForeignKey("artifacts.digest")),
        sa.Column("build_seconds", sa.Double),
        sa.Column("cached", sa.Boolean),
        sa.Column("uploaded_bytes", sa.BigInteger, nullable=False),
        sa.Column("worker", sa.Text, sa.ForeignKey("workers.digest")),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.Column("queue_seconds", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_runs_cell", "runs", ["model", "status", "cell_key", "created_at", "id"])
    op.create_index("ix_runs_device", "runs", ["device", "created_at", "id"])
    op.create_index("ix_runs_job", "runs", ["job_id", "created_at", "id"])
    op.create_index("ix_runs_model", "runs", ["model", "created_at", "id"])
    op.create_index("ix_runs_model_device", "runs", ["model", "device", "created_at", "id"])
    op.create_index("ix_runs_repeat", "runs", ["repeat_key", "created_at", "id"])
    op.create_index("ix_runs_runtime", "runs", ["runtime", "created_at", "id"])
    op.create_index("ix_runs_status", "runs", ["status", "created_at", "id"])
    op.create_index("ix_runs_time", "runs", ["created_at", "id"])
    op.create_table(
        "rounds",
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("samples_ms", sa.LargeBinary, nullable=False),
        sa.Column("calls_per_sample", sa.Integer, nullable=False),
        sa.Column("load_ms", sa.Double),
        sa.Column("first_run_ms", sa.Double),
        sa.Column("copy_in_ms", sa.Double),
        sa.Column("copy_out_ms", sa.Double),
        sa.Column("end_to_end_ms", sa.Double),
        sa.Column("started_s", sa.Double, nullable=False),
        sa.Column("telemetry", sa.JSON, nullable=False),
    )
    op.create_table(
        "tags",
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_tags_pair", "tags", ["key", "value", "created_at", "run_id"])
