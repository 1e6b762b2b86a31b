"""How the GPU at hand suits a run."""

import os
from pathlib import Path

from gpt2_prof.core import Caveat, InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.processes import KERNEL_SWITCHES
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.scan import bytes_needed
from gpt2_prof.measure.verify.shapes import ShapeSpace
from gpt2_prof.ops import matmul
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.toolchain.build import usable_cores
from gpt2_prof.toolchain.gpu import driver_version, takes_several_processes
from gpt2_prof.workloads.forward import COURSE_SHAPE


def adopt_gpu(manifest: Manifest, gpu: Gpu) -> None:
    """Record the GPU in the manifest. Refuse one that the run was not built for, or did not begin on."""
    if manifest.gpu and manifest.gpu.name != gpu.name:
        raise InputError(
            f"this run began on {manifest.gpu.name}, not {gpu.name}; resume it there, or start a new one"
        )
    built = manifest.settings.arch.removeprefix("sm_").rstrip("a")
    major, minor = (gpu.compute_capability or "0.0").split(".")
    if built[:-1] != major or built[-1] > minor:
        raise InputError(
            f"the kernels are built for {manifest.settings.arch}, but {gpu.name} is sm_{major}{minor}; "
            "choose that --arch or site"
        )
    manifest.gpu = gpu
    for variable in KERNEL_SWITCHES:
        if (value := os.environ.get(variable)) is not None:
            manifest.switches[variable] = value
            manifest.add_caveat(Caveat(f"{variable}={value} was set, which changes the kernels that run"))
    if version := driver_version():
        manifest.tools["driver"] = version


def variants_at_once(manifest: Manifest, gpu: Gpu) -> int:
    """Return how many variants can be checked side by side, given the GPU's memory and the cores."""
    if not gpu.memory_bytes or not takes_several_processes():
        return 1
    settings = manifest.settings
    tokens = max([COURSE_SHAPE.tokens, *(case.shape.B * case.shape.length for case in settings.scenarios)])
    # The weights in float32 and float64; per token, copies of its logits and every layer's activations.
    per_token = 32 * settings.model.padded_vocab + 160 * settings.model.layers * settings.model.channels
    each = (1 << 30) + 3 * Path(settings.checkpoint).stat().st_size + tokens * per_token
    largest = VerifyCase(matmul.OP.name, "logits", ShapeSpace(settings.model).largest, 16)
    each = max(each, bytes_needed(largest, settings.model))
    return max(1, min(gpu.memory_bytes // each, usable_cores() // 2))
