"""How the GPU at hand suits a run."""

import os

from gpt2_prof.core import Caveat, InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.processes import KERNEL_SWITCHES
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.toolchain.gpu import driver_version, require_driver_for_nvcc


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
    require_driver_for_nvcc(manifest.tools.get("nvcc"))
    manifest.gpu = gpu
    for variable in KERNEL_SWITCHES:
        if (value := os.environ.get(variable)) is not None:
            manifest.switches[variable] = value
            manifest.add_caveat(Caveat(f"{variable}={value} was set, which changes the kernels that run"))
    if version := driver_version():
        manifest.tools["driver"] = version
