"""A prototype: a matmul that gathers its rows by index, as for the last token of each of M sequences."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from gpt2_prof.core import Dims, Peer, Shape
from gpt2_prof.core.library import Library, OnDevice, c_ints
from gpt2_prof.ops import matmul
from gpt2_prof.ops.op import Buffers, Op, OpCase, Operands, Tensor

GATHER_TOKENS = 64  # in each sequence
Indices = tuple[Sequence[int] | None, int]  # None stands for 0, 1, 2, ...; then the extent that they index


@contextmanager
def gather_plan(library: Library, dims: Dims, *lists: Indices) -> Iterator[ctypes.c_void_p]:
    """The lists are the rows of out, the rows and columns of inp, and the columns of the weight."""
    plan = ctypes.c_void_p()
    arguments = (a for picks, extent in lists for a in (None if picks is None else c_ints(picks), extent))
    library.request("prototype_gather_plan", ctypes.byref(plan), *arguments, dims.M, dims.N, dims.K)
    try:
        yield plan
    finally:
        library.call("prototype_gather_free", plan)


def launch_gather(library: Library, buffers: Sequence[OnDevice], plan: object, slices: int = 0) -> None:
    """The buffers are out, inp and weight."""
    library.request("prototype_matmul_gather", *buffers, plan, slices)


def make_case(data: Operands) -> OpCase:
    import torch

    from gpt2_prof.ops.torch_calls import through

    dims, height = data.dims, data.dims.M * GATHER_TOKENS
    inp, weight = matmul.operands(data, replace(dims, M=height))
    last = range(GATHER_TOKENS - 1, height, GATHER_TOKENS)
    index = torch.tensor(last, device=data.device)
    selected, product = inp[index], inp.new_empty(dims.M, dims.N)

    def gathered() -> Tensor:
        return torch.mm(torch.index_select(inp, 0, index, out=selected), weight.T, out=product)

    def launcher(library: Library, buffers: Buffers, held: ExitStack) -> Callable[[], None]:
        lists = (None, dims.M), (last, height), (None, dims.K), (None, dims.K)
        plan = held.enter_context(gather_plan(library, dims, *lists))
        return partial(launch_gather, library, [buffers[name] for name in ("out", "inp", "weight")], plan)

    calls = {f"index_select, {way}": through(way.lower(), gathered) for way in ("cuBLAS", "cuBLASLt")}
    return OpCase(
        selected.double() @ weight.double().T,
        matmul.work(dims),
        weights={"inp": inp, "weight": weight},
        peer=lambda: (Peer.CUBLAS_TF32, calls),
        launcher=launcher,
    )


OP = Op(
    "matmul-gather",
    "",
    make_case,
    shim="prototypes",
    products=lambda shape, model: {"logits": Dims(shape.B, model.padded_vocab, model.channels)},
    bench_sizes=(Shape(4, 64),),
)
