"""What became of a run's jobs. Slurm says whether a job exists; only its receipt says that it succeeded."""

from dataclasses import dataclass, replace
from typing import Literal

from gpt2_prof.cluster import slurm
from gpt2_prof.cluster.ledger import Job, latest_jobs, receipts
from gpt2_prof.cluster.remedies import ENDINGS, explain_pending, state_from_output
from gpt2_prof.cluster.scripts import output_name
from gpt2_prof.cluster.stages import Stage
from gpt2_prof.core.files import last_lines, read_tail
from gpt2_prof.runs.folder import RunFolder

# `failed`: the job said why it could not go on. `stopped`: it ended without a word.
# `doomed`: still queued, behind a job that did not succeed. `unknown`: Slurm could not be asked.
Outcome = Literal["active", "done", "failed", "stopped", "doomed", "unknown"]


@dataclass(frozen=True)
class JobStatus:
    job: Job
    state: str  # Slurm's word for it, if it has one
    outcome: Outcome
    explanation: str
    out_of_time: bool = False  # whether it saw that coming, or Slurm stopped it

    @property
    def may_be_active(self) -> bool:
        return self.outcome in ("active", "unknown")


Statuses = dict[Stage, JobStatus]


def _find(job: Job, listings: list[slurm.Listing]) -> slurm.Listing | None:
    return next((found for found in listings if found.name == job.name and job.id in (None, found.id)), None)


def _explain_stop(run: RunFolder, job: Job, state: str) -> str:
    if job.id is None:
        return "sbatch never confirmed it, and Slurm does not list it"
    output = run.slurm / output_name(job.stage, job.id)
    printed = read_tail(output) if output.is_file() else ""
    if cause := ENDINGS.get(state) or ENDINGS.get(state_from_output(printed) or ""):
        return cause
    cause = (
        "it ended before its work was done" if state else "Slurm no longer lists it, and its work is not done"
    )
    if state == "FAILED" and not printed:
        return "it failed without output; check your quota, and that compute nodes can write to this folder"
    return f"{cause}; {output.name} ends with: {last}" if (last := last_lines(printed)) else cause


def _explain_activity(listing: slurm.Listing) -> str:
    if listing.state == "PENDING":
        return explain_pending(listing.reason)
    meanings = {"RUNNING": "under way", "COMPLETING": "it is ending"}
    return meanings.get(listing.state, "it is still in the queue")


def _chained(statuses: Statuses) -> Statuses:
    """Return the statuses with the profiling job's corrected by that of the job it depends on."""
    first, second = statuses.get("correctness"), statuses.get("profiling")
    if not first or not second:
        return statuses
    if second.job.since < first.job.since and not second.may_be_active:
        return {"correctness": first}  # it belongs to an earlier submission
    if first.outcome in ("failed", "stopped") and (second.state == "PENDING" or second.outcome == "stopped"):
        outcome: Outcome = "doomed" if second.state == "PENDING" else "stopped"
        explanation = "it does not run, as the correctness job did not succeed"
        return statuses | {"profiling": replace(second, outcome=outcome, explanation=explanation)}
    return statuses


def job_statuses(run: RunFolder) -> Statuses:
    """Return the status of each stage's last job, from one call of squeue and at most one of sacct."""
    jobs = latest_jobs(run)
    if not jobs:
        return {}
    try:
        queue, silence = slurm.squeue([job.name for job in jobs.values()]), None
    except slurm.NoAnswer as error:
        queue, silence = [], error
    unlisted = [job.id for job in jobs.values() if job.id and not _find(job, queue)]
    accounts = slurm.sacct(unlisted) if unlisted else []
    # Read last: a job that Slurm has called ended has written all that it ever will.
    written = receipts(run)

    def judge(job: Job) -> JobStatus:
        queued = _find(job, queue)
        listing = queued or _find(job, accounts)
        receipt = next((r for r in written if r.stage == job.stage and r.id == job.id), None)
        receipt = receipt or next((r for r in written if job.id is None and r.name == job.name), None)
        job = job.model_copy(update={"id": (listing or receipt or job).id})
        state = listing.state if listing else ""
        if receipt and receipt.closed:
            outcome: Outcome = "failed" if receipt.problem else "done"
            ending = "it ran out of time, and kept what it had done" if receipt.out_of_time else "finished"
            return JobStatus(job, state, outcome, receipt.problem or ending, receipt.out_of_time)
        # A state never seen before counts as live while squeue shows it, or might.
        may_be_live = queued or silence or state in ("PENDING", "RUNNING")
        if listing and state not in slurm.ENDED_STATES and may_be_live:
            return JobStatus(job, state, "active", _explain_activity(listing))
        if silence and not listing:
            return JobStatus(job, state, "unknown", f"Slurm could not be asked ({silence})")
        return JobStatus(job, state, "stopped", _explain_stop(run, job, state), state == "TIMEOUT")

    return _chained({stage: judge(job) for stage, job in jobs.items()})
