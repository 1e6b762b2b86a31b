"""What this machine has of the things that the tool needs, and the remedy for each that it lacks."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from gpt2_prof.core import InputError
from gpt2_prof.core.files import cache_dir
from gpt2_prof.toolchain.build import builds_dir
from gpt2_prof.toolchain.discovery import (
    find_toolkit,
    require_cuda_torch,
    require_host_compilers,
    require_tool,
    tool_version,
)
from gpt2_prof.toolchain.gpu import (
    choose_arch,
    driver_version,
    find_gpu,
    require_driver_for_nvcc,
    require_driver_for_torch,
    require_gpu,
)
from gpt2_prof.toolchain.targets import require_target

NEEDED_CACHE_BYTES = 2 << 30
NVIDIA_PARAMETERS = Path("/proc/driver/nvidia/params")


@dataclass(frozen=True)
class Requirement:
    item: str
    needed_for: str
    found: bool
    detail: str

    @property
    def blocks_building(self) -> bool:
        return not self.found and self.needed_for == "build"


def examine(chosen: Mapping[str, str]) -> list[Requirement]:
    def tool(name: str) -> Callable[[], str]:
        return lambda: f"{tool_version(path := require_tool(name, chosen))} at {path}"

    def nvcc() -> str:
        require_target(path := require_tool("nvcc", chosen), choose_arch())
        require_driver_for_nvcc(tool_version(path))
        return tool("nvcc")()

    def on_path(name: str, remedy: str) -> str:
        if path := shutil.which(name):
            return path
        raise InputError(f"{name} is not on PATH; {remedy}")

    def torch() -> str:
        folder = require_cuda_torch()
        require_driver_for_torch()
        return f"{version('torch')} at {folder}"

    def gpu() -> str:
        found = find_gpu() or require_gpu()  # an old driver is in the rows of what needs a newer one
        return f"{found.name}, compute capability {found.compute_capability}, driver for {driver_version()}"

    def counters() -> str:
        if not NVIDIA_PARAMETERS.exists():
            raise InputError(
                "no NVIDIA driver here to ask; a Delta job gets them from the perf,nvperf constraint"
            )
        if re.search(r"RmProfilingAdminOnly: 1", NVIDIA_PARAMETERS.read_text()) and os.geteuid() != 0:
            raise InputError(
                'the driver keeps them for root; on Delta use --constraint="projects,perf,nvperf"'
            )
        return "the driver allows them"

    def cache() -> str:
        folder = next(place for place in builds_dir().parents if place.exists())
        free = shutil.disk_usage(folder).free
        if not os.access(folder, os.W_OK) or free < NEEDED_CACHE_BYTES:
            raise InputError(
                f"{cache_dir()} is read-only or has under 2 GB free; set GPT2PROF_CACHE to another folder"
            )
        return f"{cache_dir()}, {free / 1e9:.0f} GB free"

    probes: list[tuple[str, str, Callable[[], str]]] = [
        ("nvcc", "build", nvcc),
        ("C++ compiler", "build", require_host_compilers),
        ("PyTorch", "build", torch),
        ("cuBLAS", "build", lambda: str(find_toolkit(chosen).cublas_libraries[0])),
        ("cache", "build", cache),
        ("GPU", "verify, run, bench", gpu),
        ("compute-sanitizer", "sanitizing", tool("compute-sanitizer")),
        ("nsys", "timelines", tool("nsys")),
        ("ncu", "counters", tool("ncu")),
        ("counter access", "counters", counters),
        ("Slurm", "submit", lambda: on_path("sbatch", "submit from a cluster's login node")),
    ]
    findings = []
    for item, needed_for, probe in probes:
        try:
            findings.append(Requirement(item, needed_for, True, probe()))
        except InputError as error:
            findings.append(Requirement(item, needed_for, False, str(error)))
    return findings
