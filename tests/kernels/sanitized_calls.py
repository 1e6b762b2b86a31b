"""What the sanitizers watch: `sanitized_calls.py WORKLOAD LIBRARY`.

There is no torch here. Each buffer is an allocation of its own that ends where its data does, which is
what memcheck needs, and each output starts unwritten and is read back, which is what initcheck needs.
"""

import ctypes
import itertools
import math
import os
import sys
from pathlib import Path

import numpy as np
from kernel_builds import MODEL_SIZES, one_layer

from gpt2_prof.core import Dims, Shape
from gpt2_prof.core.library import Library, ModelLibrary, c_ints
from gpt2_prof.measure.bench.split_k import launch_split_k
from gpt2_prof.ops import OPS
from gpt2_prof.ops.matmul_gather import gather_plan, launch_gather
from gpt2_prof.ops.matmul_int4 import launch_int4
from gpt2_prof.ops.matmul_shared_output import launch_shared_output
from gpt2_prof.runs.bench_records import SPLIT_MODES
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workloads.workload import seeded_tokens

CUDA = ctypes.CDLL("libcuda.so.1")
GENERATOR = np.random.default_rng(0)
# initcheck does not see what TMA stores, and would report all of it.
FILL_OUTPUTS = os.environ.get("GPT2_MATMUL_PATH") == "hopper"
# Just inside every likely tile, so that on one SM each is chosen. The last takes several of the largest.
OUTPUTS = (*itertools.product((30, 62, 126), (28, 44, 92, 188, 252)), (250, 380))
# Batch, tokens, heads, head size and offset: short and long at each alignment, then narrow and wide heads.
HEADS = (
    *((2, t, 2, 64, offset) for t in (35, 261) for offset in (0, 8, 4)),
    *((1, 1, 1, 64, 0), (1, 150, 3, 7, 0), (2, 140, 1, 36, 0), (1, 135, 2, 130, 4)),
)


def driver(name, *arguments):
    assert getattr(CUDA, name)(*arguments) == 0, f"{name} failed"


class Buffer:
    def __init__(self, *shape, offset=0, filled=True, dtype=np.float32):
        self.shape, self.dtype = shape, dtype
        self.bytes = math.prod(shape) * np.dtype(dtype).itemsize
        base = ctypes.c_uint64()
        driver("cuMemAlloc_v2", ctypes.byref(base), ctypes.c_size_t(offset + self.bytes))
        self.address = ctypes.c_uint64(base.value + offset)
        if filled or FILL_OUTPUTS:
            values = GENERATOR.random(shape, np.float32) * (255 if dtype == np.uint8 else 0.1)
            driver(
                "cuMemcpyHtoD_v2", self.address, values.astype(dtype).tobytes(), ctypes.c_size_t(self.bytes)
            )

    def data_ptr(self):
        return self.address.value

    def stride(self, _):
        return self.shape[1]

    def read_back(self):
        host = np.empty(self.shape, self.dtype)
        driver(
            "cuMemcpyDtoH_v2", ctypes.c_void_p(host.ctypes.data), self.address, ctypes.c_size_t(self.bytes)
        )
        assert np.isfinite(host).all()


def operands(m, n, k, offset):
    return Buffer(m, n, offset=offset, filled=False), Buffer(m, k, offset=offset), Buffer(n, k), Buffer(n)


def attend(library, b, t, heads, size, offset):
    c = size * heads
    out, qkvr = (Buffer(b, t, width, offset=offset, filled=False) for width in (c, 3 * c))
    att, inp = Buffer(b, heads, t, t, offset=offset), Buffer(b, t, max(3 * c, heads * t), offset=offset)
    library.call(OPS["attention"].symbol, out, qkvr, att, inp, b, t, c, heads)
    out.read_back()


def model(path):
    library = ModelLibrary(path)
    unaligned = itertools.product(((30, 44), (62, 92), (126, 92)), (4, 8))
    for (m, n), offset in [*((size, 0) for size in OUTPUTS), *unaligned, ((67, 33), 4)]:
        k = (
            520 if m * n < 6000 else 168
        ) + n % 2  # longer than the pipelines; an odd one misaligns the weights
        out, *inputs = operands(m, n, k, offset)
        library.call(OPS["matmul"].symbol, out, *inputs, 1, m, k, n)
        out.read_back()
    for b, t, heads, offset in ((2, 35, 2, 4), (1, 130, 1, 8), (1, 260, 1, 0)):
        attend(library, b, t, heads, 64, offset)
    for c, offset in ((768, 0), (1024, 8), (1280, 4), (1600, 0)):
        out, inp = Buffer(35, c, offset=offset, filled=False), Buffer(35, c, offset=offset)
        library.call(OPS["layernorm"].symbol, out, Buffer(1), Buffer(1), inp, Buffer(c), Buffer(c), 1, 35, c)
        out.read_back()
    library.wait()


def attention(path):
    library = ModelLibrary(path)
    for case in HEADS:
        attend(library, *case)
    library.wait()


def window(path):
    library = ModelLibrary(path)
    for b, t, heads, size, offset in HEADS:
        out, qkvr = (Buffer(b, t, parts, heads * size, offset=offset, filled=False) for parts in (1, 3))
        inp = Buffer(b, t, 3, heads * size, offset=offset)
        library.call(OPS["local-attention"].symbol, out, qkvr, inp, b, t, heads, size)
        out.read_back()
    library.wait()


def cache(path):
    """The last case steps to the cache's last position."""
    library = ModelLibrary(path)
    for b, t, heads, size, offset in (*HEADS, (1, 1022, 1, 64, 8)):
        for position, count in ((0, t), (t, 1), (t + 1, 1)):
            library.call("gpt2prof_first_layer_at", position)
            attend(library, b, count, heads, size, offset)
    library.wait()


def whole_model(path):
    """Few rows and many, with ragged tiles, and steps with few heads and many."""
    library = ModelLibrary(path)
    for size, shapes in (
        (MODEL_SIZES[0], ((1, 3), (17, 1), (2, 70), (1, 259))),
        (MODEL_SIZES[-1], ((2, 5), (33, 1))),
    ):
        config = one_layer(*size)
        with library.model(random_checkpoint(config)):
            for b, t in shapes:
                tokens, chosen = seeded_tokens(Shape(b, t), config.vocab), c_ints([0] * b)
                library.call("gpt2prof_forward", tokens, b, t)
                for position, count in ((0, t), (t, 1)):
                    library.call("gpt2prof_step", tokens, b, count, position, 0, 0.7, chosen)
    library.wait()


def split_k(path):
    library = Library(path)
    cases = (((100, 70, 300), 2, 0), ((16, 130, 1100), 9, 0), ((33, 60, 515), 5, 4), ((9, 16, 1100), 256, 8))
    for (dims, slices, offset), mode in itertools.product(cases, ("auto", *SPLIT_MODES)):
        out, *inputs = operands(*dims, offset)
        launch_split_k(library, [out, *inputs], Dims(*dims), mode, 0 if mode == "auto" else slices)
        out.read_back()


def prototypes(path):
    library = Library(path)
    for (m, n, k), group, slices in (
        ((15, 33, 384), 16, 1),
        ((17, 70, 4224), 128, 3),
        ((16, 96, 2080), 2080, 0),
    ):
        out, inp = Buffer(m, n, filled=False, dtype=np.float16), Buffer(m, k, dtype=np.float16)
        codes, scales = Buffer(n, k // 2, dtype=np.uint8), Buffer(n, k // group, dtype=np.float16)
        launch_int4(library, [out, inp, codes, scales], Dims(m, n, k), group, slices)
        out.read_back()
    for offset, depths in ((0, (64,) * 12), (4, (3, 64, 129)), (0, (8,) * 34)):
        outputs = [Buffer(m, n, offset=offset, filled=False) for m, n in ((70, 100), (5, 33))]
        launch_shared_output(
            library,
            [
                (out, Buffer(out.shape[0], k, offset=offset), Buffer(out.shape[1], k))
                for k in depths
                for out in outputs
            ],
        )
        for out in outputs:
            out.read_back()
    for m, along_k, slices in itertools.product((4, 70), (False, True), (1, 3)):
        n, k = 131, 260
        out, inp, weight = Buffer(m, n, filled=False), Buffer(3 * m, k), Buffer(n, k)
        columns = (range(k - 1, -1, -1) if along_k else None, k)
        rows = (range(m - 1, -1, -1), m), (range(2, 3 * m, 3), 3 * m)
        with gather_plan(library, Dims(m, n, k), *rows, columns, columns) as plan:
            launch_gather(library, [out, inp, weight], plan, slices)
            out.read_back()


def short_input(path):
    """A mistake on purpose, to show that the tools are watching."""
    library = ModelLibrary(path)
    library.call(OPS["residual"].symbol, Buffer(1000), Buffer(1000), Buffer(999), 1000)
    library.wait()


if __name__ == "__main__":
    context = ctypes.c_void_p()
    driver("cuInit", 0)
    driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    driver("cuCtxSetCurrent", context)
    workloads = model, attention, window, cache, whole_model, split_k, prototypes, short_input
    {work.__name__: work for work in workloads}[sys.argv[1]](Path(sys.argv[2]))
