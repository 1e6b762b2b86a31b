"""Building for a GPU that may not be this machine's, or new enough for the code."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpt2_prof.core import InputError
from gpt2_prof.toolchain.discovery import tool_output, tool_version

# The first CUDA that compiles for each of the newer architectures.
FIRST_CUDA = {"sm_89": "11.8", "sm_90": "11.8", "sm_90a": "12.0"}
FIRST_CUDA |= {"sm_100": "12.8", "sm_120": "12.8", "sm_103": "12.9", "sm_121": "12.9", "sm_110": "13.0"}
ASSEMBLER_NEED = re.compile(r"'([^'\n]+)'[^'\n]* requires \.target sm_(\d+)")
# What CUDA's headers or the assembler refuse without naming the architecture that has it.
UNNAMED_NEEDS = {
    r"'wgmma[^'\n]*' not supported": ("wgmma", 90),
    r"precision::tf32|__float_to_tf32": ("TF32 fragments", 80),
    r'incomplete type "[^"\n]*fragment<[^"\n]*__nv_bfloat16': ("BF16 fragments", 80),
    r'"__reduce_(?:add|min|max|and|or|xor)_sync" is undefined': ("warp reductions", 80),
}


class NewerGpu(NamedTuple):
    arch: str  # the oldest one that the code compiles for, such as sm_90
    message: str  # it stands for all the compiler's errors


def newer_gpu_needed(log: str, flags: Sequence[str]) -> NewerGpu | None:
    """Return the GPU that the code needs, if that is why compiling with `flags` gave the errors in `log`."""
    needs = {feature: int(arch) for feature, arch in ASSEMBLER_NEED.findall(log)}
    needs |= dict(need for pattern, need in UNNAMED_NEEDS.items() if re.search(pattern, log))
    built, needed = re.search(r"code=sm_(\d+)", " ".join(flags)), max(needs.values(), default=0)
    if not built or needed <= int(built[1]):
        return None
    feature = max(needs, key=needs.__getitem__)
    message = f"needs sm_{needed} for {feature}, which sm_{built[1]} lacks; use such a GPU, or leave it out"
    return NewerGpu(f"sm_{needed}", message)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def require_target(nvcc: Path, arch: str) -> None:
    """Refuse an nvcc that can't compile for an architecture."""
    version, first = tool_version(nvcc), FIRST_CUDA.get(arch) or FIRST_CUDA.get(arch.rstrip("a"))
    remedy = "or set [tools] nvcc in gpt2prof.toml"
    if first and [] < _numbers(version) < _numbers(first):
        raise InputError(
            f"nvcc {version} is too old for {arch}, which needs {first} or newer; "
            f"load or install a newer CUDA toolkit, {remedy}"
        )
    answer = tool_output(nvcc, f"-arch={arch}", "--dryrun", "-c", "-x", "cu", os.devnull)
    if re.search(r"Unsupported gpu architecture|not defined for option 'gpu-architecture'", answer):
        raise InputError(
            f"nvcc {version} can't compile for {arch}; "
            f"correct --arch, load or install a CUDA toolkit that has it, {remedy}"
        )


def for_torch(arch: str) -> dict[str, str]:
    """Return the environment that names our target to torch 2.8, which would otherwise ask the GPU."""
    return {"TORCH_CUDA_ARCH_LIST": re.sub(r"sm_(\d+)(\d)", r"\1.\2", arch)}
