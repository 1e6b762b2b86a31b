"""Building for a GPU that may not be this machine's, or new enough for the code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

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


def for_torch(arch: str) -> dict[str, str]:
    """Return the environment that names our target to torch 2.8, which would otherwise ask the GPU."""
    return {"TORCH_CUDA_ARCH_LIST": re.sub(r"sm_(\d+)(\d)", r"\1.\2", arch)}
