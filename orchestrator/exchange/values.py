"""Jobs and runs as they travel between databases. An id holds in one database; a UUID holds in all."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from orchestrator.values import Job, Run

FORMAT = "orch-export"
VERSION = 1  # rises when an earlier release would lose or misread something in a file


@dataclass(frozen=True)
class PortableJob:
    uuid: UUID
    job: Job


@dataclass(frozen=True)
class PortableRun:
    uuid: UUID
    started_at: datetime | None
    run: Run
