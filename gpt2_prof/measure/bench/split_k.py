"""op_10's schedules for the matmul, through shims/split_k.cu, which explains the arguments."""

import ctypes
from collections.abc import Sequence

from gpt2_prof.core import Dims
from gpt2_prof.core.library import Library, OnDevice


def plan_split_k(library: Library, dims: Dims, mode: str, slices: int) -> tuple[str, int, int]:
    """Return the schedule, slices and blocks that a request comes to."""
    schedule, granted, blocks = ctypes.c_char_p(), ctypes.c_int(), ctypes.c_int()
    answers = map(ctypes.byref, (schedule, granted, blocks))
    library.request("gpt2prof_split_k_plan", dims.M, dims.N, dims.K, mode.encode(), slices, *answers)
    return (schedule.value or b"").decode(), granted.value, blocks.value


def launch_split_k(
    library: Library, buffers: Sequence[OnDevice | None], dims: Dims, mode: str, slices: int
) -> None:
    """Launch the matmul with a schedule. The buffers are out, inp, weight and bias."""
    library.request("gpt2prof_split_k_matmul", *buffers, dims.M, dims.N, dims.K, mode.encode(), slices)
