"""What a run folder remembers of its jobs: those that were submitted, and each job's own receipt."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field

from gpt2_prof.cluster.stages import Stage
from gpt2_prof.errors import InputError
from gpt2_prof.runs.folder import RunFolder, write_record

Record = TypeVar("Record", bound=BaseModel)


class Job(BaseModel):
    stage: Stage
    name: str
    id: str | None = Field(default=None, pattern=r"^[0-9]+$")  # None until sbatch has answered
    since: float  # seconds since 1970


class Receipt(Job):
    """Written by the job as it begins, and again as it ends. A job that is killed leaves it open."""

    closed: bool = False
    problem: str = ""


class Ledger(BaseModel):
    jobs: list[Job] = []


def _read(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise InputError(
            f"{path} is damaged; check with squeue that the run has no job, then delete it"
        ) from error


def _ledger_file(run: RunFolder) -> Path:
    return run.slurm / "jobs.json"


def submitted_jobs(run: RunFolder) -> list[Job]:
    return _read(Ledger, _ledger_file(run)).jobs if _ledger_file(run).exists() else []


def submitted_at(run: RunFolder) -> float:
    """Jobs write into the folder all the time, so its own date serves only for those queued by hand."""
    return (_ledger_file(run) if _ledger_file(run).exists() else run.slurm).stat().st_mtime


def _others(run: RunFolder, job: Job) -> list[Job]:
    return [other for other in submitted_jobs(run) if other.name != job.name]


def remember(run: RunFolder, job: Job) -> None:
    write_record(_ledger_file(run), Ledger(jobs=[*_others(run, job), job]))


def forget(run: RunFolder, job: Job) -> None:
    write_record(_ledger_file(run), Ledger(jobs=_others(run, job)))


def receipts(run: RunFolder) -> list[Receipt]:
    return [_read(Receipt, path) for path in sorted(run.slurm.glob("receipt-*.json"))]


def save_receipt(run: RunFolder, receipt: Receipt) -> None:
    write_record(run.slurm / f"receipt-{receipt.stage}-{receipt.id}.json", receipt)


def latest_jobs(run: RunFolder) -> dict[Stage, Job]:
    """The last job of each stage. A receipt supplies an id that sbatch withheld, or a job queued by hand."""
    submitted = submitted_jobs(run)
    known_ids = {job.id for job in submitted}
    unlisted = [receipt for receipt in receipts(run) if receipt.id not in known_ids]
    found_names = {receipt.name for receipt in unlisted}
    jobs = [*(job for job in submitted if job.id or job.name not in found_names), *unlisted]
    latest = {job.stage: job for job in sorted(jobs, key=lambda job: job.since)}
    return dict(sorted(latest.items()))
