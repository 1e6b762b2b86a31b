"""What to change for each diagnosis, fitted to the line that it points at."""

import re
from collections.abc import Sequence

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.locating import Spot
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import ModelConfig
from gpt2_prof.core.words import listed
from gpt2_prof.ops import PRODUCTS
from gpt2_prof.report.places import cited
from gpt2_prof.source.call_kinds import CallKind, kind_of
from gpt2_prof.source.device import SharedArray

ROW_OPS = {"softmax": ModelConfig().heads, "layernorm": 1}  # rows for each token
HOST_FIXES = {
    CallKind.HANDLE: "Create it once, and don't destroy it in the op. For cuBLAS, the course's "
    "`cublas_handle` is already there.",
    CallKind.ALLOCATION: "Keep the buffer between calls, and free it only when a call needs a larger one.",
    CallKind.SYNCHRONIZE: "Remove it: launches in one stream already run in order.",
    None: "Do this once, outside the pass, or queue it in the stream without waiting.",
}
FIXES: dict[type[Diagnosis], str] = {
    causes.RaggedWave: "Choose a tile size whose blocks divide more evenly among the SMs.",
    causes.Spills: "Index per-thread arrays only by constants or in fully unrolled loops, or shrink them.",
    causes.DoublePrecision: "Give each constant an `f`, and call the float functions, such as `tanhf`.",
    causes.Printing: "Remove the `printf`, or put it behind a macro.",
    causes.RepeatedWeightWork: "Prepare each weight once and keep the result, or let the product's kernel "
    "read the weights as they are stored.",
    causes.PlainFp32Library: "Call `cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)` on each new "
    "handle, or use `cublasGemmEx` with `CUBLAS_COMPUTE_32F_FAST_TF32`.",
    causes.MaskedHalf: "Cut the rows into a few bands, and give each only the keys up to its last row.",
    causes.ShortLaunch: "Fusing it with a neighbour would save that.",
}
SHARE_THE_ROW = "Give each row a warp or a block, whose threads read neighbouring elements and reduce them."
MORE_REUSE = (
    "Keep a larger patch of outputs in each thread's registers, so that a load feeds more arithmetic."
)
STOP_AT_THE_DIAGONAL = (
    "Write each row only up to the diagonal, but first see that PV reads no further: cuBLAS and plain tiled "
    "kernels read whole rows."
)
READ_ONCE = "Read each value once, and keep it in a register until it is written."


def _shared_arrays(lines: Sequence[str], part: PartProfile, source: TeamSource) -> list[SharedArray]:
    """Those that these lines name."""
    arrays = source.code.shared_arrays(part.main.kernel) if lines else []
    return [array for array in arrays if re.search(rf"\b{re.escape(array.name)}\b", " ".join(lines))]


def _coalesce(cause: causes.Uncoalesced, part: PartProfile, lines: Sequence[str], source: TeamSource) -> str:
    c = part.counters
    if lines and "load_matrix_sync" in lines[0]:
        return (
            "Stage the tiles in shared memory with coalesced loads, and let each warp load its fragments "
            "from there and use each one several times."
        )
    if part.name in ROW_OPS and cause.sectors > 12 and not (c and c.shared_wavefronts):
        return SHARE_THE_ROW
    if cause.access is None:
        return "Let consecutive threads use consecutive addresses; `gpt2prof run` shows which line does not."
    if cause.access == "store":
        return "Let consecutive threads write consecutive addresses, through a shared tile if need be."
    if arrays := listed(f"`{array.name}`" for array in _shared_arrays(lines, part, source)):
        return f"Fill {arrays} so that consecutive threads read consecutive addresses of one row."
    if part.name in PRODUCTS and not (c and c.shared_wavefronts):
        return "Stage both operands in shared-memory tiles, which consecutive threads load along a row."
    return "Let consecutive threads read consecutive addresses."


def _pad(part: PartProfile, lines: Sequence[str], source: TeamSource) -> str:
    tiles = (one for one in _shared_arrays(lines, part, source) if len(one.extents) > 1)
    unpadded = [one for one in tiles if not re.search(r"\+|[13579]$", one.extents[-1])]
    text = " ".join(lines)
    if not unpadded:
        tree = ", as in a tree whose stride halves" if part.name in ROW_OPS else ", or pad the tile's rows"
        return f"Let consecutive threads address consecutive words of shared memory{tree}."
    names = listed(f"`{one.name}`" for one in unpadded)
    names += f" (declared at {cited((one.place for one in unpadded), source)})"
    if "_matrix_sync" in text:
        return f"Pad each row of {names} by 16 bytes, and give the fragments the new row length as stride."
    if part.tensor or "float4" in text:
        return f"Pad each row of {names} by 16 bytes, which keeps wide accesses aligned."
    return f"Pad each row of {names} by one element, so that a column spreads over the banks."


def _fill_the_gpu(part: PartProfile, otherwise: str) -> str:
    if (
        part.name in ROW_OPS
        and part.shape
        and (part.blocks or 0) * 32 <= part.shape.tokens * ROW_OPS[part.name]
    ):
        return SHARE_THE_ROW
    return otherwise


def _for_a_limit(cause: causes.Saturated | causes.NoBusyUnit, part: PartProfile) -> str:
    stall = cause.stall.reason if isinstance(cause, causes.NoBusyUnit) and cause.stall else None
    if stall == "barrier":
        return "Do more work between barriers, or reduce within a warp by shuffles."
    if stall == "long_scoreboard":
        return (
            "Start more loads before the first is needed: several values for each thread, or the next tile."
        )
    if cause.unit in (Unit.ISSUE, Unit.OTHER) and part.name not in PRODUCTS:
        return "Handle more values in each thread, so that they share the index arithmetic."
    if cause.unit is Unit.SPECIAL:
        return "Compute each exponential or conversion once, and keep it."
    if part.tensor:
        return "Let each warp compute several fragments, so that a load feeds more tensor instructions."
    return MORE_REUSE if part.name in PRODUCTS else READ_ONCE


def fix_for(
    cause: Diagnosis, part: PartProfile | None, spots: Sequence[Spot], source: TeamSource
) -> str | None:
    """None where there is nothing for the team to change, as inside cuBLAS."""
    lines = [source.text(spot.place) for spot in spots if not spot.whole_kernel]
    if isinstance(cause, causes.HostCalls):
        return HOST_FIXES[kind_of(cause.work.call)]
    if part is None:
        return None
    match cause:
        case causes.ManyLaunches() if part.in_library:
            return "Replace the loop by one call of `cublasSgemmStridedBatched`."
        case causes.ManyLaunches():
            return "Launch once, and let `blockIdx.z` take the place of the loop."
        case causes.HelperPasses() if part.in_library:
            return "cuBLASLt can add a bias as it stores; other such work can join the kernel before."
        case causes.HelperPasses():
            return "Do that work inside the product's kernel, as it loads or stores its tiles."
        case causes.RepeatedWeightWork() | causes.PlainFp32Library() | causes.MaskedHalf():
            return FIXES[type(cause)]
        case _ if part.in_library:
            return None
        case causes.Uncoalesced():
            return _coalesce(cause, part, lines, source)
        case causes.BankConflicts():
            return _pad(part, lines, source)
        case causes.SmallGrid() if not cause.is_main_fault:
            return None  # twice the blocks would no longer fit in one wave
        case causes.SmallGrid():
            return _fill_the_gpu(part, "Give each block fewer outputs when there are few tokens.")
        case causes.LowOccupancy(grid_blocks=float()):
            return _fill_the_gpu(part, "Start more warps in all: give each fewer outputs, or part of a sum.")
        case causes.LowOccupancy(cap=cap):
            if cap and cap.resource == "blocks":
                return "Put several warps in each block."
            return "Use less shared memory or fewer registers for each block, or keep more loads in flight."
        case causes.ExcessTraffic():
            if cause.has_masked_scores and part.name == "softmax":
                return STOP_AT_THE_DIAGONAL
            if cause.has_masked_scores:
                return "Skip the tiles above the diagonal, which the mask hides."
            larger_tiles = "Use larger tiles, so that each operand is read fewer times."
            return larger_tiles if part.name in PRODUCTS else READ_ONCE
        case causes.Saturated() | causes.NoBusyUnit():
            return _for_a_limit(cause, part)
    return FIXES.get(type(cause))
