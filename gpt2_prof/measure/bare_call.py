"""Windowed attention without torch, for the sanitizers. No pass calls it, so they would never see it."""

import ctypes
import math

from gpt2_prof.core import FLOAT, ModelConfig
from gpt2_prof.core.library import KernelFault, Library
from gpt2_prof.ops.local_attention import OP, WINDOW

LENGTH = WINDOW + 19  # beyond the window, and it fills no tile


def _allocate(library: Library, floats: int) -> ctypes.c_void_p:
    """An allocation for each buffer, as in the course's test, so that memcheck sees every overrun."""
    address = ctypes.c_void_p()
    if library.call(
        "cudaMalloc", ctypes.byref(address), ctypes.c_size_t(FLOAT * floats), returns=ctypes.c_int
    ):
        raise KernelFault("out of memory")
    return address


def call_local_attention(library: Library, model: ModelConfig) -> None:
    outputs = LENGTH * model.channels
    out, qkvr, inp = buffers = [_allocate(library, floats) for floats in (outputs, 3 * outputs, 3 * outputs)]
    values = (ctypes.c_float * (3 * outputs))(*map(math.sin, range(3 * outputs)))
    library.call("gpt2prof_copy", inp, values, ctypes.c_size_t(ctypes.sizeof(values)))
    library.wait()
    library.call(OP.symbol, out, qkvr, inp, 1, LENGTH, model.heads, model.channels // model.heads)
    library.wait()
    for buffer in buffers:
        library.call("cudaFree", buffer)
