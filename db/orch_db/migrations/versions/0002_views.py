"""Add the views of `orch sql`, and indexes for listing imported jobs by time and for deleting runs."""

from alembic import op

revision = "0002"
down_revision = "0001"

VIEWS = {
    "v_runs": """
        SELECT r.id, r.job_id AS job, r.model, r.device, r.runtime, r.schedule, w.batch, w."precision",
            r.status, r.median_ms, r.ci_low_ms, r.ci_high_ms, r.mean_ms, r.std_ms, r.min_ms, r.max_ms,
            r.p90_ms, r.p95_ms, r.p99_ms, r.median_ms / w.batch AS per_item_ms,
            1000.0 * w.batch / NULLIF(r.median_ms, 0) AS throughput_per_s,
            r.load_ms, r.first_run_ms, r.copy_in_ms, r.copy_out_ms, r.end_to_end_ms,
            length(r.round_medians_ms) / 8 AS rounds, r.samples AS sample_count, r.outliers, r.stopped,
            r.check_status, r.check_max_abs_error, r.error_code, r.error,
            w.source, w.parameters, w.graph_hash, w.weights_hash, a."key" AS artifact_key, a.target,
            k.id AS worker, k.host, k.threads, r.queue_seconds, r.attempts, j.username, j.command,
            r.created_at, r.ended_at,
            CAST(w.inputs AS TEXT) AS inputs, CAST(r.warnings AS TEXT) AS warnings,
            CAST(k.hardware AS TEXT) AS hardware, CAST(k.software AS TEXT) AS software,
            CAST(r.telemetry AS TEXT) AS telemetry
        FROM runs r
        JOIN jobs j ON j.id = r.job_id
        JOIN workloads w ON w.digest = r.workload
        LEFT JOIN artifacts a ON a.digest = r.artifact
        LEFT JOIN workers k ON k.digest = r.worker
    """,
    "v_jobs": "SELECT id, status, username, host, command, created_at, ended_at FROM jobs",
    "v_tags": 'SELECT run_id AS run, "key", "value" FROM tags',
    "v_rounds": """
        SELECT run_id AS run, number, started_s, length(samples_ms) / 8 AS sample_count, calls_per_sample,
            load_ms, first_run_ms, copy_in_ms, copy_out_ms, end_to_end_ms,
            CAST(telemetry AS TEXT) AS telemetry
        FROM rounds
    """,
}


def upgrade() -> None:
    op.create_index("ix_jobs_time", "jobs", ["created_at", "id"])
    for name in ("workload", "artifact", "worker"):
        op.create_index(f"ix_runs_{name}", "runs", [name])
    for name, select in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {select}")
