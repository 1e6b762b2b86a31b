"""One op called without torch or the model, so that a sanitizer or profiler sees that call alone."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from gpt2_prof.core import FLOAT, ModelConfig, Shape
from gpt2_prof.core.library import Call, KernelFault, Library
from gpt2_prof.ops import OPS, local_attention
from gpt2_prof.ops.op import OpCase
from gpt2_prof.runs.checks import BareCall, Buffer

SANITIZED_WINDOW = Shape(1, local_attention.WINDOW + 19)  # beyond the window, and it fills no tile
PIECE = 1 << 20  # values, which are repeated to fill a larger buffer


def call_of(op: str, site: str, shape: Shape, op_case: OpCase, alignment: int = 16) -> BareCall:
    """Describe an op's call. Only what the model would have written is filled, for initcheck."""
    buffers = {} if op_case.in_place else {"out": Buffer(count=op_case.expected.numel())}
    for name, count in op_case.scratch.items():
        given = op_case.overwritten[name].numel() if name in op_case.overwritten else 0
        buffers[name] = Buffer(count=count, filled=given, zeroed=bool(op_case.lenient_scratch))
    for name, values in {**op_case.inputs, **op_case.weights}.items():
        below = None if values.is_floating_point() else int(values.max()) + 1
        buffers[name] = Buffer(count=values.numel(), filled=values.numel(), integers_below=below)
    for name, buffer in buffers.items():
        buffer.is_weight = name in op_case.weights
        buffer.offset = 0 if buffer.is_weight else alignment % 16
    return BareCall(op=op, site=site, shape=shape, scalars=dict(op_case.scalars), buffers=buffers)


def window_call(model: ModelConfig, shape: Shape = SANITIZED_WINDOW) -> BareCall:
    """Describe a call of windowed attention for the sanitizers or ncu, since no pass makes one."""
    outputs, name = shape.tokens * model.channels, local_attention.NAME
    buffers = {
        "out": Buffer(count=outputs),
        "qkvr": Buffer(count=3 * outputs),
        "inp": Buffer(count=3 * outputs, filled=3 * outputs),
    }
    scalars = {"B": shape.B, "T": shape.T, "NH": model.heads, "HS": model.channels // model.heads}
    return BareCall(op=name, site=name, shape=shape, scalars=dict(scalars), buffers=buffers)


def _fill(library: Library, address: int, buffer: Buffer) -> None:
    random = np.random.default_rng(0)
    integers = random.integers(buffer.integers_below or 1, size=PIECE, dtype=np.int32)
    values = integers if buffer.integers_below else random.standard_normal(PIECE, np.float32)
    zeros = np.zeros(PIECE, np.float32)
    for piece, count in ((zeros, buffer.count if buffer.zeroed else 0), (values, buffer.filled)):
        for start in range(0, count, PIECE):
            to, size = ctypes.c_void_p(address + FLOAT * start), FLOAT * min(PIECE, count - start)
            library.call("gpt2prof_copy", to, ctypes.c_void_p(piece.ctypes.data), ctypes.c_size_t(size))


@contextmanager
def prepared(library: Library, call: BareCall) -> Iterator[Call]:
    """Yield the call, ready to be made. Each buffer is its own allocation, so memcheck sees overruns."""
    op, arguments = OPS[call.op], dict[str, object](call.scalars)
    with ExitStack() as allocated:
        for name, buffer in call.buffers.items():
            size = ctypes.c_size_t(buffer.offset + FLOAT * buffer.count)
            if not (address := library.call("gpt2prof_allocate", size, returns=ctypes.c_void_p)):
                raise KernelFault("out of memory")
            if not buffer.is_weight:  # right code may keep a converted copy of the weights at each address
                allocated.callback(library.call, "gpt2prof_release", ctypes.c_void_p(address))
            arguments[name] = ctypes.c_void_p(address + buffer.offset)
            _fill(library, address + buffer.offset, buffer)
        library.wait()
        yield partial(library.call, op.symbol, *(arguments[name] for name in op.types))
