"""What a run folder remembers of its jobs: those that were submitted, and each job's own receipt."""

from pathlib import Path

from pydantic import BaseModel, Field

from gpt2_prof.cluster.stages import Stage
from gpt2_prof.core.records import read_record, write_record
from gpt2_prof.runs.folder import RunFolder

IF_DAMAGED = "check with squeue that the run has no job, then delete it"


class Job(BaseModel):
    stage: Stage
    name: str
    id: str | None = Field(default=None, pattern=r"^[0-9]+$")  # None until sbatch has answered
    since: float  # seconds since 1970
    limit_s: int | None = None  # the time that `submit` asked for


class Receipt(Job):
    """A job's own record, written as it begins and as it ends. A job that is killed leaves it open."""

    closed: bool = False
    problem: str = ""
    out_of_time: bool = False  # it left steps undone, to end before its limit


class Ledger(BaseModel):
    jobs: list[Job] = []


def _ledger_file(run: RunFolder) -> Path:
    return run.slurm / "jobs.json"


def submitted_jobs(run: RunFolder) -> list[Job]:
    return read_record(_ledger_file(run), Ledger, IF_DAMAGED).jobs if _ledger_file(run).exists() else []


def submitted_at(run: RunFolder) -> float:
    """Return when a run was last submitted. For jobs queued by hand, the folder's date must do."""
    return (_ledger_file(run) if _ledger_file(run).exists() else run.slurm).stat().st_mtime


def _others(run: RunFolder, job: Job) -> list[Job]:
    return [other for other in submitted_jobs(run) if other.name != job.name]


def remember(run: RunFolder, job: Job) -> None:
    write_record(_ledger_file(run), Ledger(jobs=[*_others(run, job), job]))


def forget(run: RunFolder, job: Job) -> None:
    write_record(_ledger_file(run), Ledger(jobs=_others(run, job)))


def receipts(run: RunFolder) -> list[Receipt]:
    return [read_record(path, Receipt, IF_DAMAGED) for path in sorted(run.slurm.glob("receipt-*.json"))]


def save_receipt(run: RunFolder, receipt: Receipt) -> None:
    write_record(run.slurm / f"receipt-{receipt.stage}-{receipt.id}.json", receipt)


def latest_jobs(run: RunFolder) -> dict[Stage, Job]:
    """Return the last job of each stage. A receipt supplies a withheld id, or a job queued by hand."""
    submitted = submitted_jobs(run)
    known_ids = {job.id for job in submitted}
    unlisted = [receipt for receipt in receipts(run) if receipt.id not in known_ids]
    found_names = {receipt.name for receipt in unlisted}
    jobs = [*(job for job in submitted if job.id or job.name not in found_names), *unlisted]
    latest = {job.stage: job for job in sorted(jobs, key=lambda job: job.since)}
    return dict(sorted(latest.items()))
