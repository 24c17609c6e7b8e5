"""Make `v_runs` right for a run under load, whose latency is that of one request and holds its wait."""

import importlib

from alembic import op

revision = "0007"
down_revision = "0006"

_SERVED = {
    "sqlite": "json_extract(r.telemetry, '$.load.served_per_s')",
    "postgresql": "CAST(r.telemetry -> 'load' ->> 'served_per_s' AS DOUBLE PRECISION)",
}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    select = importlib.import_module("orch_db.migrations.versions.0002_views").VIEWS["v_runs"]
    served, plain = _SERVED[dialect], "1000.0 * w.batch / NULLIF(r.median_ms, 0)"
    select = select.replace(plain, f"COALESCE({served}, {plain})")
    select = select.replace("/ w.batch AS", f"/ CASE WHEN {served} IS NULL THEN w.batch ELSE 1 END AS")
    if dialect == "sqlite":
        op.execute("DROP VIEW v_runs")
    # Replaced in place, a view keeps its grants and the views that users built on it.
    op.execute(f"CREATE {'' if dialect == 'sqlite' else 'OR REPLACE '}VIEW v_runs AS {select}")
