"""The fastest that this GPU moves bytes and does arithmetic, measured rather than quoted."""

import ctypes
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

from gpt2_prof.core.library import Call, Library
from gpt2_prof.core.work import DRAM_RATE, FP16_RATE, FP32_RATE, TF32_RATE
from gpt2_prof.ops.torch_calls import tf32


def best_seconds(work: Call, repeats: int = 12) -> float:
    """Return the shortest of several runs, which are all queued ahead of the GPU."""
    events = [torch.Event("cuda", enable_timing=True) for _ in range(repeats + 1)]
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    return min(start.elapsed_time(end) for start, end in pairwise(events)) / 1000


def loop_rate(library: Library, name: str) -> float:
    blocks = 16 * torch.cuda.get_device_properties().multi_processor_count
    sums = torch.empty(blocks * 256, device="cuda")
    loop = partial(library.call, name, sums, blocks, returns=ctypes.c_double)
    flops: float = loop()
    library.wait()
    return flops / best_seconds(loop)


def measure_ceilings(library_path: Path) -> dict[str, float]:
    """Return the GPU's best rates, by name. `library_path` is a build of shims/ceilings.cu."""
    library = Library(library_path)
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    ceilings = {
        DRAM_RATE: 2 * source.nbytes / best_seconds(lambda: target.copy_(source)),
        FP32_RATE: loop_rate(library, "gpt2prof_fma_loop"),
    }
    if torch.cuda.get_device_capability() >= (8, 0):
        # mma.sync reaches the peak on Ampere. On Hopper only wgmma does, and cuBLAS uses that.
        side = 8192
        a, b = source[: 2 * side * side].view(2, side, side)
        with tf32(True):
            cublas = 2 * side**3 / best_seconds(lambda: a @ b.mT)
        ceilings[TF32_RATE] = max(cublas, loop_rate(library, "gpt2prof_mma_loop"))
        a, b = a.half(), b.half()
        cublas = 2 * side**3 / best_seconds(lambda: a @ b.mT)
        ceilings[FP16_RATE] = max(cublas, loop_rate(library, "gpt2prof_fp16_mma_loop"))
    return ceilings
