"""What a job does on the compute node."""

import os
import time

from gpt2_prof.cluster.ledger import Receipt, save_receipt
from gpt2_prof.cluster.stages import STAGES, Stage, is_unfinished
from gpt2_prof.core import CheckFailed, Gpt2profError, InputError
from gpt2_prof.core.processes import Say
from gpt2_prof.measure.pipeline import execute
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.toolchain.gpu import find_gpu


def require_variant_to_profile(manifest: Manifest) -> None:
    running = [variant for variant in manifest.variants if manifest.can_profile(variant)]
    if not running:
        raise CheckFailed("no variant runs to its end, so none is left to profile; correct the kernels")
    if all(variant.steps["verify"].due for variant in running):
        raise InputError(f"no variant could be verified: {running[0].steps['verify'].detail}")


def _work(run: RunFolder, stage: Stage, say: Say) -> None:
    if stage == "profiling" and is_unfinished(run.load(), "correctness"):
        raise InputError("the correctness job has not finished; queue this one to start after it")
    if find_gpu() is None:
        raise InputError("the job was given no working GPU; check partition and gpu_options under [slurm]")
    manifest = execute(run, STAGES[stage], say)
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
        _work(run, stage, say)
    except Gpt2profError as error:
        save_receipt(run, receipt.model_copy(update={"closed": True, "problem": str(error)}))
        raise
    save_receipt(run, receipt.model_copy(update={"closed": True}))
