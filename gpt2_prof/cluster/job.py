"""What a job does on the compute node."""

import os
import time

from gpt2_prof.cluster import slurm
from gpt2_prof.cluster.ledger import Receipt, save_receipt, submitted_jobs
from gpt2_prof.cluster.stages import STAGES, Stage, is_unfinished, ran_out_of_time
from gpt2_prof.core import CheckFailed, Gpt2profError, InputError
from gpt2_prof.core.processes import Say
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.toolchain.gpu import find_gpu

WINDING_UP_S = 60  # to stop the children and write the records, perhaps on a slow shared disk


def require_variant_to_profile(manifest: Manifest) -> None:
    running = [variant for variant in manifest.variants if manifest.can_profile(variant)]
    if not running:
        raise CheckFailed("no variant runs to its end, so none is left to profile; correct the kernels")
    if all(variant.steps["verify"].due for variant in running):
        raise InputError(f"no variant could be verified: {running[0].steps['verify'].detail}")


def _moment(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def _end_time(run: RunFolder, job_id: str) -> float | None:
    """Return when Slurm will stop this job, in seconds since 1970, if that can be known."""
    if end := _moment("SLURM_JOB_END_TIME"):
        return end
    asked_at = time.time()
    if (left_s := slurm.time_left_s(job_id)) is not None:
        return asked_at + left_s
    began = _moment("GPT2PROF_JOB_BEGAN")  # the script's first line sets it
    limit_s = next((job.limit_s for job in submitted_jobs(run) if job.id == job_id), None)
    return began + limit_s if began and limit_s else None


def seconds_for_steps(run: RunFolder, job_id: str) -> float | None:
    """Return how long the job may go on working. A very short one still gets half of what it has left."""
    if (end := _end_time(run, job_id)) is None:
        return None
    left_s = max(0, end - time.time())
    return max(left_s - WINDING_UP_S, left_s / 2)


def _work(run: RunFolder, receipt: Receipt, job_id: str, say: Say) -> None:
    stage = receipt.stage
    if stage == "profiling" and is_unfinished(run.load(), "correctness"):
        raise InputError("the correctness job has not finished; queue this one to start after it")
    if find_gpu() is None:
        raise InputError("the job was given no working GPU; check partition and gpu_options under [slurm]")
    manifest = execute(run, STAGES[stage], say, seconds_left=seconds_for_steps(run, job_id))
    receipt.out_of_time = ran_out_of_time(manifest, stage)
    if stage == "correctness":
        require_variant_to_profile(manifest)


def run_job(run: RunFolder, stage: Stage, say: Say) -> None:
    """Take the stage's steps, and leave a receipt that says how that went after Slurm has forgotten."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        raise InputError("this command belongs inside a Slurm job; use `gpt2prof submit` or `gpt2prof run`")
    receipt = Receipt(stage=stage, name=os.environ.get("SLURM_JOB_NAME", ""), id=job_id, since=time.time())
    save_receipt(run, receipt)
    try:
        _work(run, receipt, job_id, say)
    except Gpt2profError as error:
        save_receipt(run, receipt.model_copy(update={"closed": True, "problem": str(error)}))
        raise
    save_receipt(run, receipt.model_copy(update={"closed": True}))
