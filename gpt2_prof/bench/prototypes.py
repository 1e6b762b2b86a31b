"""The problems for the three prototypes, each as GPT-2 would use it."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from gpt2_prof.bench.bindings import Prototypes
from gpt2_prof.bench.int4 import Quantized
from gpt2_prof.bench.ops import cublas_calls, matmul_operands, through
from gpt2_prof.bench.plan import GATHER_TOKENS
from gpt2_prof.bench.problem import Entry, Problem
from gpt2_prof.bench.request import MODEL, Dims
from gpt2_prof.bench.timing import replayed
from gpt2_prof.core.precision import Limits, op_limits
from gpt2_prof.measure.guards import Guarded

HEAD_SIZE = MODEL.channels // MODEL.heads
FP16_ROUNDING = Limits(max_error=2**-10, rmse=2**-11, relative=2**-11)


def int4(library: Prototypes, dims: Dims, group_size: int, device: str) -> Problem:
    inp, exact = matmul_operands(dims, device)
    inp, quantized = inp.half(), Quantized.of(exact, group_size)
    codes, weight = quantized.codes, quantized.weight
    memory = Guarded((-(-dims.M * dims.N // 2),), device)
    out = memory.values.view(torch.float16)[: dims.M * dims.N].view(dims.M, dims.N)
    call = partial(library.int4, out, inp, codes, quantized.scales, dims, group_size)
    entry = Entry(call, lambda: out, lambda: out.fill_(torch.nan), lambda: sum(memory.strays()))
    return Problem(
        entry=lambda _: entry,
        expected=inp.double() @ weight.double().T,
        limits=FP16_ROUNDING,
        peers={"cublas-fp16": cublas_calls(inp, weight)},
        bytes=inp.nbytes + codes.nbytes + quantized.scales.nbytes + out.nbytes,
        flops=2 * dims.M * dims.N * dims.K,
        precision="fp16",
    )


def shared_output(library: Prototypes, dims: Dims, device: str) -> Problem:
    """K is cut into heads, each with an input of its own."""
    inp, weight = matmul_operands(dims, device)
    heads = [
        (x.contiguous(), w)
        for x, w in zip(torch.split(inp, HEAD_SIZE, 1), torch.split(weight, HEAD_SIZE, 1), strict=True)
    ]
    out, total = Guarded((dims.M, dims.N), device), inp.new_empty(dims.M, dims.N)

    def loop() -> Tensor:
        for index, (x, w) in enumerate(heads):
            total.addmm_(x, w.T, beta=min(index, 1))
        return total

    entry = Entry.writing(out, partial(library.shared_output, [(out, x, w) for x, w in heads]))
    return Problem(
        entry=lambda _: entry,
        expected=inp.double() @ weight.double().T,
        limits=op_limits("tf32"),
        peers={"cublas-tf32": {"loop with beta = 1": loop, "loop with beta = 1, CUDA graph": replayed(loop)}},
        bytes=inp.nbytes + weight.nbytes + total.nbytes,
        flops=2 * dims.M * dims.N * dims.K,
        precision="tf32",
    )


def gather(library: Prototypes, dims: Dims, device: str, held: ExitStack) -> Problem:
    """The last token of each of M sequences."""
    height = dims.M * GATHER_TOKENS
    inp, weight = matmul_operands(Dims(height, dims.N, dims.K), device)
    last = range(GATHER_TOKENS - 1, height, GATHER_TOKENS)
    index = torch.tensor(last, device=device)
    out, selected, product = Guarded((dims.M, dims.N), device), inp[index], inp.new_empty(dims.M, dims.N)
    plan = held.enter_context(
        library.gather_plan(dims, (None, dims.M), (last, height), (None, dims.K), (None, dims.K))
    )

    def select_and_multiply() -> Tensor:
        return torch.mm(torch.index_select(inp, 0, index, out=selected), weight.T, out=product)

    entry = Entry.writing(out, partial(library.gather, out, inp, weight, plan))
    calls = {
        f"index_select, {name}": through(name.lower(), select_and_multiply) for name in ("cuBLAS", "cuBLASLt")
    }
    return Problem(
        entry=lambda _: entry,
        expected=inp[index].double() @ weight.double().T,
        limits=op_limits("tf32"),
        peers={"cublas-tf32": calls},
        bytes=selected.nbytes + weight.nbytes + product.nbytes,
        flops=2 * dims.M * dims.N * dims.K,
        precision="tf32",
    )
