"""Queueing the jobs that a run still needs, never twice, and cancelling them."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.cluster import slurm
from gpt2_prof.cluster.estimates import job_s
from gpt2_prof.cluster.ledger import Job, forget, remember
from gpt2_prof.cluster.limits import TimeLimit, partition_cap_s, time_limit
from gpt2_prof.cluster.scripts import check_folder, job_script, module_lines, new_job_name
from gpt2_prof.cluster.site import Site
from gpt2_prof.cluster.stages import Stage, has_work
from gpt2_prof.cluster.status import JobStatus, Statuses, job_statuses
from gpt2_prof.core import CheckFailed, InputError
from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.locks import exclusive
from gpt2_prof.core.processes import Say, capture
from gpt2_prof.measure.resume import amend, amended
from gpt2_prof.runs.folder import RunFolder

LOOK_UP_PAUSES_S = (1, 5, 15)
ENDING_PAUSES_S = (2, 5, 15, 30)


def require_cluster(site: Site, folder: Path) -> None:
    """Refuse, before anything is built, if no job could be queued from here or write to the folder."""
    if not shutil.which("sbatch"):
        raise InputError(
            "sbatch was not found; submit from the cluster's login node, or use --dry-run or `gpt2prof run`"
        )
    check_folder(folder)
    check_modules(site)


def check_modules(site: Site) -> None:
    """Refuse modules that don't load, which takes a second here and a wait in the queue there."""
    if not site.modules:
        return
    tried = capture(["bash", "-ec", module_lines(site)])
    if tried.returncode:
        raise InputError(
            f"the modules {', '.join(site.modules)} don't load ({' '.join(tried.stderr.split())[-300:]}); "
            "find their names with `module spider`, and set modules under [slurm] in gpt2prof.toml"
        )


def _id_after_silence(job: Job, silence: slurm.NoAnswer, run: RunFolder) -> str:
    for pause in LOOK_UP_PAUSES_S:
        time.sleep(pause)
        if job_id := job_statuses(run)[job.stage].job.id:
            return job_id
    raise InputError(
        f"{silence}; submit again, which first looks whether the {job.stage} job was queued after all"
    )


def _queue(run: RunFolder, site: Site, stage: Stage, home: Path, limit: TimeLimit, after: str | None) -> str:
    job = Job(stage=stage, name=new_job_name(stage), since=time.time(), limit_s=slurm.parse_time(limit.time))
    script = run.slurm / f"{stage}.sbatch"
    write_atomically(script, job_script(site, stage, job.name, run.path, home, run.slurm, limit))
    remember(run, job)  # first, so that the job can be found even if sbatch or this process dies
    try:
        job.id = slurm.sbatch(script, after)
    except slurm.NoAnswer as silence:
        job.id = _id_after_silence(job, silence, run)
    except InputError:
        forget(run, job)
        raise
    remember(run, job)
    return job.id


def _settled_statuses(run: RunFolder) -> Statuses:
    """Return the jobs' statuses once none is ending. A cancelled job may write for some seconds."""
    for pause in (0, *ENDING_PAUSES_S):
        time.sleep(pause)
        statuses = job_statuses(run)
        for status in statuses.values():
            if status.outcome == "unknown":
                raise InputError(
                    f"{status.explanation}, so this run may still have a job; try again in a minute"
                )
        if not any(
            status.outcome == "active" and status.state == "COMPLETING" for status in statuses.values()
        ):
            return statuses
    raise InputError("a job of this run is still ending; try again in a minute")


def queue_jobs(
    run: RunFolder,
    site: Site,
    stages: Sequence[Stage],
    home: Path,
    tool_paths: dict[str, str],
    say: Say,
    timeout_s: float = 0,
) -> None:
    """Queue those of `stages` that have work left and no job yet."""
    with exclusive(run.slurm / ".lock"):
        statuses = _settled_statuses(run)
        active = {stage: status.job.id for stage, status in statuses.items() if status.outcome == "active"}
        manifest = run.load()
        if not any(map(manifest.can_profile, manifest.variants)):
            raise CheckFailed(
                f"every variant of {run.path.name} has failed, so nothing was queued; correct the kernels"
            )
        if manifest.settings.arch != site.arch:
            raise InputError(
                f"{run.path.name} is built for {manifest.settings.arch}, not {site.arch}; give its --site"
            )
        if doomed := [
            status.job.id for status in statuses.values() if status.outcome == "doomed" and status.job.id
        ]:
            slurm.scancel(doomed)
        if not active:
            amend(run, tool_paths, timeout_s)
        elif amended(manifest.settings, tool_paths, timeout_s) != manifest.settings:
            say(
                "The new tool path or timeout is not applied while the run has a job; "
                "submit again after it ends, or after `gpt2prof cancel`"
            )

        cap_s = partition_cap_s(site)
        too_short_s = {stage: s.job.limit_s or 0 for stage, s in statuses.items() if s.out_of_time}
        for stage in stages:
            if stage in active:
                say(f"The {stage} job is already in the queue, as {active[stage]}")
            elif active and "repairs" in (stage, *active):
                raise InputError(f"{run.path.name} has another job in the queue; submit again after it ends")
            elif "profiling" in active or not has_work(manifest, stage):
                say(f"No {stage} job is needed")
            else:
                limit = time_limit(site, job_s(run, stage), cap_s, too_short_s.get(stage, 0))
                active[stage] = _queue(run, site, stage, home, limit, after=active.get("correctness"))
                say(f"Queued the {stage} job as {active[stage]}: {limit.summary}")
                if limit.warning:
                    say(limit.warning)


def cancel_jobs(run: RunFolder) -> list[JobStatus]:
    """Cancel the run's jobs that are still in the queue, and return them."""
    statuses = job_statuses(run).values()
    if unknown := [status for status in statuses if status.outcome == "unknown"]:
        raise InputError(f"{unknown[0].explanation}, so nothing was cancelled; try again on the login node")
    queued = [status for status in statuses if status.outcome in ("active", "doomed")]
    if queued:
        slurm.scancel([str(status.job.id) for status in reversed(queued)])
    return queued
