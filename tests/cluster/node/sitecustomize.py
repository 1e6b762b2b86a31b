"""What stands in for the GPU inside a test's Slurm job. The tests' set-up line puts it on the Python path.

The job script, the `job` command, the pipeline and the manifest are the real ones. Each measuring step is
replaced by one that logs its call and passes, unless a file named `VARIANT.STEP` in $NODE_ORDERS says
`hang`, `fail`, `crash` (a failure in which no pass finishes), `die` or `real`.
"""

import math
import os
import signal
import sys
from functools import partial
from pathlib import Path


def install(orders):
    from gpt2_prof.core.gpu import Gpu
    from gpt2_prof.core.processes import run_in_memory
    from gpt2_prof.core.records import write_record
    from gpt2_prof.measure import pipeline
    from gpt2_prof.runs.checks import Check, Verification
    from gpt2_prof.runs.manifest import Step
    from gpt2_prof.toolchain import gpu

    on_cpu = {step: partial(pipeline.RUNNERS[step], device="cpu") for step in ("verify", "timing", "sweep")}
    real_runners = pipeline.RUNNERS | on_cpu

    def runner(task):
        label = f"{task.variant.name}.{task.step}"
        with (orders / "calls").open("a") as calls:
            calls.write(f"{label}\n")

        if "@" in task.variant.name:  # an edited copy
            sys.path.append(str(Path(__file__).parents[2]))
            from scripted_gpu import ScriptedGpu

            return ScriptedGpu().runners[task.step](task)

        def order():
            return (orders / label).read_text() if (orders / label).exists() else ""

        if order() == "hang":  # in a child, as a kernel would
            run_in_memory(
                ["bash", "-c", 'while grep -q hang "$0"; do sleep 0.1; done', orders / label], math.inf
            )
        if order() == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if order() == "real":
            return real_runners[task.step](task)
        if task.step == "verify":
            checks = [Check(op="gelu", site="gelu", shape="1x35", passed=True)]
            write_record(task.run.record(task.variant.name, "verify"), Verification(checks=checks))
        if order() == "crash":
            task.variant.crashes_at = task.manifest.settings.shapes
        if order() in ("fail", "crash"):
            return Step(state="failed", detail="a planted failure")
        return Step(state="passed")

    pipeline.RUNNERS.update(dict.fromkeys(real_runners, runner))
    pipeline.run_peers = lambda *_: Step(state="skipped", detail="no GPU")
    gpu.find_gpu = lambda: Gpu(name="CPU stand-in", compute_capability="8.6", sm_count=1)


if "job" in sys.orig_argv:
    install(Path(os.environ["NODE_ORDERS"]))
