"""The sanitizer's findings that may not be the team's fault."""

import re
from collections.abc import Sequence
from typing import NamedTuple

FRAME = re.compile(r"^(?:at |Device Frame:)|(?:Read|Write) (?:access|Thread \S+) at ")
HAS_SOURCE = re.compile(r"\.\w+:\d")
# Narrow, since a team may name its own kernels after cuBLAS, and builds CUTLASS's itself.
CUBLAS_KERNEL = re.compile(
    r"\b(?:ampere|turing|volta)_(?:b?f?p?16_)?[sdh]\d*gemm\w*_\d+x\d+\w*_[nt]{2}\b(?!\()"
    r"|\bsm\d+_xmma_gemm_|\bcutlass::Kernel2?<cutlass_\d+_|\bcutlass3x_sm\d+_"
    r"|\bnvjet_\w+_\d+x\d+|\bmagma_sgemmEx_kernel<"
    r"|\bcublasLt::\w+<|\bcublas(?:Gemv|GemmSmallN|SplitK)\w*<"
)
GROUP_SYNC = re.compile(r"^(?:at |Device Frame:)[\w ]*cooperative_groups::|[ /]cooperative_groups(?:/|\.h)")


class Excuse(NamedTuple):
    reason: str
    is_certain: bool  # if not, the log can neither fail nor pass


INSIDE_CUBLAS = Excuse("it lies inside cuBLAS, and no argument of the call can cause it", True)
WORKSPACE = Excuse(
    "cuBLAS reads its own workspace there, but also the output if beta is not 0, so write that first", False
)
GROUPS = Excuse(
    "synccheck wrongly reports this for cooperative groups built with CUDA 13.0, so check with another", False
)


def in_cublas(record: Sequence[str]) -> bool:
    frames = [line for line in record if FRAME.search(line)]
    return bool(frames) and all(
        CUBLAS_KERNEL.search(frame) and not HAS_SOURCE.search(frame) for frame in frames
    )


def excuse_for(tool: str, record: Sequence[str], nvcc: str | None) -> Excuse | None:
    """Return why a finding may be a false alarm, or None.

    cuBLAS's accesses to global memory follow from the team's pointers and sizes, and have no excuse.
    """
    if in_cublas(record):
        if tool == "initcheck" and any("splitKreduce" in line for line in record):
            return WORKSPACE
        return INSIDE_CUBLAS if tool in ("racecheck", "synccheck") else None
    may_be_affected = nvcc in (None, "unknown") or f"{nvcc}.".startswith("13.0.")
    diverges = "Divergent thread(s) in block" in record[0]
    return GROUPS if may_be_affected and diverges and any(map(GROUP_SYNC.search, record)) else None
