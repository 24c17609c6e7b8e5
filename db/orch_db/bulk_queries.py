"""The statements about many runs at once."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from orch_db.queries import UNENDED, Filter, Row, has_batch, is_id
from orch_db.schema import artifacts, jobs, profiles, rounds, runs, tags, workers, workloads

Condition = sa.ColumnElement[bool]
Pages = Generator[Sequence[Row], None, None]

_PAGE = 100  # rows in memory at once


@dataclass(frozen=True)
class Selection:
    """The runs that match `wanted` and, if any are named, are among `ids` or match one of `named`."""

    wanted: Filter = field(default_factory=Filter)
    ids: tuple[int, ...] = ()
    named: tuple[Filter, ...] = ()


def condition(selection: Selection, abandoned: Collection[int]) -> Condition:
    """The SQL condition for a selection. The unended runs of an `abandoned` job count as cancelled."""
    cut_short = runs.c.job_id.in_(abandoned) & runs.c.status.in_(UNENDED)
    status = sa.case((cut_short, "cancelled"), else_=runs.c.status)

    def matching(wanted: Filter) -> Condition:
        parts = [
            runs.c.id.in_(sa.select(tags.c.run_id).where(tags.c.key == key, tags.c.value == value))
            for key, value in wanted.tags.items()
        ]
        equal = {name: getattr(wanted, name) for name in ("model", "device", "runtime")}
        return sa.and_(
            sa.true(),
            *parts,
            *(runs.c[name] == value for name, value in equal.items() if value is not None),
            *([] if wanted.status is None else [status == wanted.status]),
            *([] if wanted.job is None else [runs.c.job_id.in_(filter(is_id, [wanted.job]))]),
            *([] if wanted.batch is None else [has_batch(wanted.batch)]),
            *([runs.c.created_at >= wanted.since] if wanted.since else []),
            *([runs.c.created_at < wanted.until] if wanted.until else []),
        )

    if not (selection.ids or selection.named):
        return matching(selection.wanted)
    named = sa.or_(runs.c.id.in_(filter(is_id, selection.ids)), *map(matching, selection.named))
    return named & matching(selection.wanted)


def pages_of_runs(connection: sa.Connection, where: Condition) -> Pages:
    return _pages(connection, runs.select().where(where).order_by(runs.c.id))


def pages_of_jobs(connection: sa.Connection, where: Condition) -> Pages:
    """The jobs of the runs that match."""
    with_runs = jobs.c.id.in_(sa.select(runs.c.job_id).where(where))
    return _pages(connection, jobs.select().where(with_runs).order_by(jobs.c.id))


def jobs_by_run(connection: sa.Connection, where: Condition) -> dict[int, int]:
    statement = sa.select(runs.c.id, runs.c.job_id).where(where).order_by(runs.c.id)
    return {row.id: row.job_id for row in connection.execute(statement)}


def set_tags(
    connection: sa.Connection, ids: Sequence[int], given: Mapping[str, str], remove: Collection[str]
) -> None:
    for chunk in _chunks(ids):
        connection.execute(tags.delete().where(tags.c.run_id.in_(chunk), tags.c.key.in_([*given, *remove])))
        for key, value in given.items():
            pair = sa.literal(key, tags.c.key.type), sa.literal(value, tags.c.value.type)
            rows = sa.select(runs.c.id, *pair, runs.c.created_at).where(runs.c.id.in_(chunk))
            connection.execute(tags.insert().from_select(["run_id", "key", "value", "created_at"], rows))


def delete_runs(connection: sa.Connection, job_of: Mapping[int, int]) -> None:
    """Delete runs, with their rounds, tags and profiles, and whatever only they referred to."""
    for chunk in _chunks(list(job_of)):
        connection.execute(runs.delete().where(runs.c.id.in_(chunk)))
    for chunk in _chunks(sorted(set(job_of.values()))):
        emptied = ~sa.exists().where(runs.c.job_id == jobs.c.id)
        connection.execute(jobs.delete().where(jobs.c.id.in_(chunk), emptied))
    delete_unused(connection)


def delete_unused(connection: sa.Connection) -> None:
    """Delete the shared rows that no run and no profile refers to."""
    for table, name in ((workloads, "workload"), (artifacts, "artifact"), (workers, "worker")):
        unused = (~sa.exists().where(user.c[name] == table.c.digest) for user in (runs, profiles))
        connection.execute(table.delete().where(*unused))


def replace_run(connection: sa.Connection, run: int, values: Row) -> None:
    connection.execute(rounds.delete().where(rounds.c.run_id == run))
    connection.execute(runs.update().where(runs.c.id == run), values)


def has_twin(connection: sa.Connection, run: Row) -> bool:
    """Whether this result is stored already, under whichever UUID."""
    same = (runs.c[name] == run[name] for name in ("job_id", "cell_key", "ended_at"))
    return connection.scalar(sa.select(runs.c.id).where(*same).limit(1)) is not None


def _pages(connection: sa.Connection, statement: sa.Executable) -> Pages:
    with connection.execute(statement, execution_options={"yield_per": _PAGE}) as found:
        yield from found.mappings().partitions(_PAGE)


def _chunks(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    return (ids[start : start + 500] for start in range(0, len(ids), 500))
