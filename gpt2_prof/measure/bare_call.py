"""Windowed attention without torch, for the sanitizers. No pass calls it, so they would never see it."""

import ctypes
import math

from gpt2_prof.core import FLOAT, ModelConfig
from gpt2_prof.core.library import KernelFault, Library
from gpt2_prof.ops.local_attention import OP, WINDOW

LENGTH = WINDOW + 19  # beyond the window, and it fills no tile
OUT_OF_MEMORY = 2  # the driver's status


def _allocate(driver: ctypes.CDLL, floats: int) -> ctypes.c_void_p:
    """An allocation for each buffer, as in the course's test, so that memcheck sees every overrun."""
    address = ctypes.c_void_p()
    if status := driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(FLOAT * floats)):
        raise KernelFault("out of memory" if status == OUT_OF_MEMORY else f"cuMemAlloc returned {status}")
    return address


def call_local_attention(library: Library, model: ModelConfig) -> None:
    """The library hides its own runtime, so the memory comes from the driver, in the same context."""
    library.wait()
    driver, outputs = ctypes.CDLL("libcuda.so.1"), LENGTH * model.channels
    out, qkvr, inp = buffers = [_allocate(driver, floats) for floats in (outputs, 3 * outputs, 3 * outputs)]
    values = (ctypes.c_float * (3 * outputs))(*map(math.sin, range(3 * outputs)))
    library.call("gpt2prof_copy", inp, values, ctypes.c_size_t(ctypes.sizeof(values)))
    library.wait()
    library.call(OP.symbol, out, qkvr, inp, 1, LENGTH, model.heads, model.channels // model.heads)
    library.wait()
    for buffer in buffers:
        driver.cuMemFree_v2(buffer)
