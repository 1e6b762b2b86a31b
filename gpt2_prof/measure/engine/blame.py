"""Endings that say nothing about the kernels. They must not count as `failed`, which is never retried."""

import re
import signal

from gpt2_prof.core import InputError
from gpt2_prof.core.processes import Ending

# What Slurm, a user or the system's memory killer sends. A program's own faults raise other signals.
OUTSIDE_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGHUP, signal.SIGINT)
OUT_OF_MEMORY = re.compile("out of memory|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED")


class NeedsGpuAlone(InputError):
    """The step reached no verdict, but may reach one with the GPU to itself."""


def outside_cause(step: str, ending: Ending) -> InputError | None:
    """Return the error for a process that was stopped from outside or ran out of GPU memory, or None."""
    if ending.status is None or ending.ok:
        return None
    if -ending.status in OUTSIDE_SIGNALS:
        return InputError(
            f"{step} was stopped from outside ({signal.Signals(-ending.status).name}), "
            "as at a job's limit of time or host memory; try again"
        )
    if OUT_OF_MEMORY.search(ending.tail):
        return NeedsGpuAlone(
            f"the GPU ran out of memory in {step}; stop its other programs, use a smaller --shape or "
            "--generate, or look for an oversized KV cache or a cudaMalloc that is never freed"
        )
    return None
