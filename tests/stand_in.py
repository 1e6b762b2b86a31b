"""What stands in for the GPU: stand_in.cpp for the kernels, and a description of a card.

The pipeline, the child processes, the reference, the comparisons and the timer are the real ones.
"""

import subprocess
from functools import partial
from pathlib import Path

from gpt2_prof.core import ModelConfig
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.measure.steps import RUNNERS
from gpt2_prof.workloads.generate import Method

TINY = ModelConfig(max_positions=128, vocab=100, layers=2, heads=2, channels=32, padded_vocab=128)
GPU = Gpu(name="CPU stand-in", compute_capability="8.6", sm_count=1)
CPU_RUNNERS = RUNNERS | {step: partial(RUNNERS[step], device="cpu") for step in ("verify", "timing", "sweep")}


def compile_library(target, method=Method.RECOMPUTE, resizes=True, link=(), bug=None):
    target.parent.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_suffix(".cpp")
    facts = {"GLOBALS": method is Method.GLOBALS, "OWN_LOOP": method is Method.OWN_LOOP, "RESIZES": resizes}
    macros = [f"-DGPT2PROF_{name}={holds:d}" for name, holds in facts.items()]
    macros += [f'-DPLANTED="{bug}"'] * (bug is not None)
    private = ["-fno-gnu-unique", "-Wl,-Bsymbolic"]  # so that several can share a process
    subprocess.run(
        ["c++", "-O2", "-shared", "-fPIC", *macros, *private, source, *link, "-o", target], check=True
    )
    return target
