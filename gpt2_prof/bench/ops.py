"""The problems for the model's single ops, on fresh random data."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from gpt2_prof.bench.bindings import SplitK, softmax
from gpt2_prof.bench.problem import Entry, Problem
from gpt2_prof.bench.request import MODEL, Dims
from gpt2_prof.bench.results import Case
from gpt2_prof.bench.timing import Call
from gpt2_prof.core.model import Shape
from gpt2_prof.core.precision import Precision, op_limits
from gpt2_prof.measure import reference
from gpt2_prof.measure.guards import Guarded
from gpt2_prof.measure.library import Library, ModelLibrary

C, HEADS = MODEL.channels, MODEL.heads


def matmul_operands(dims: Dims, device: str) -> tuple[Tensor, Tensor]:
    """Scaled so that the products are of one size at any K."""
    inp, weight = torch.randn(dims.M, dims.K, device=device), torch.randn(dims.N, dims.K, device=device)
    return inp, weight.mul_(0.5 / math.sqrt(dims.K))


def through(backend: str, call: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A product through cuBLAS's classic interface or through cuBLASLt, whose heuristics differ."""

    def run() -> Tensor:
        with warnings.catch_warnings(action="ignore"):
            torch.backends.cuda.preferred_blas_library(backend)
        try:
            return call()
        finally:
            torch.backends.cuda.preferred_blas_library("default")

    return run


def cublas_calls(inp: Tensor, weight: Tensor, bias: Tensor | None = None) -> dict[str, Call]:
    out = inp.new_empty(len(inp), len(weight))
    product = partial(torch.mm, inp, weight.T, out=out)
    if bias is None:
        return {"mm, cuBLAS": through("cublas", product), "mm, cuBLASLt": through("cublaslt", product)}
    return {
        "addmm": partial(torch.addmm, bias, inp, weight.T, out=out),
        "mm, then add": through("cublas", lambda: product().add_(bias)),
    }


def copy_calls(moved_bytes: int, device: str) -> dict[str, Call]:
    """Half of the bytes are read and half are written."""
    source = torch.randn(max(1, moved_bytes // 8), device=device)
    target = torch.empty_like(source)

    def by_runtime() -> None:
        target.copy_(source)

    def by_kernel() -> None:
        torch.neg(source, out=target)

    return {"memcpy": by_runtime, "elementwise kernel": by_kernel}


@dataclass(frozen=True)
class Ops:
    library: ModelLibrary
    precision: Precision
    device: str

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def moving(self, op: str, expected: Tensor, read_bytes: int, *arguments: Tensor | int) -> Problem:
        """An op that does little but move bytes."""
        out = Guarded(expected.shape, self.device)
        entry = Entry.writing(out, partial(self.library.launch, op, out, *arguments))
        moved = read_bytes + out.values.nbytes
        peers = {"copy": copy_calls(moved, self.device)}
        return Problem(lambda _: entry, expected, op_limits(self.precision), peers, moved)

    def encoder(self, shape: Shape) -> Problem:
        tokens = torch.randint(MODEL.vocab, (shape.B, shape.T), dtype=torch.int32, device=self.device)
        wte, wpe = self.random(MODEL.padded_vocab, C), self.random(MODEL.max_positions, C)
        expected = reference.encoder(tokens, wte.double(), wpe.double())
        read = tokens.nbytes + 4 * C * (len(set(tokens.flatten().tolist())) + shape.T)
        return self.moving("encoder", expected, read, tokens, wte, wpe, shape.B, shape.T, C)

    def layernorm(self, shape: Shape) -> Problem:
        inp, weight, bias = self.random(shape.tokens, C) + 1, self.random(C), self.random(C)
        mean, rstd = self.random(shape.tokens), self.random(shape.tokens)
        expected = reference.layernorm(inp.double(), weight.double(), bias.double())
        read = inp.nbytes + weight.nbytes + bias.nbytes
        return self.moving("layernorm", expected, read, mean, rstd, inp, weight, bias, shape.B, shape.T, C)

    def residual(self, shape: Shape) -> Problem:
        first, second = self.random(2, shape.tokens, C)
        expected = first.double() + second.double()
        return self.moving("residual", expected, 2 * first.nbytes, first, second, first.numel())

    def gelu(self, shape: Shape) -> Problem:
        inp = self.random(shape.tokens, 4 * C)
        return self.moving("gelu", reference.gelu(inp.double()), inp.nbytes, inp, inp.numel())

    def attention(self, shape: Shape) -> Problem:
        qkv = self.random(shape.B, shape.T, 3 * C)
        inp, qkvr = self.random(shape.tokens * max(3 * C, HEADS * shape.T)), torch.empty_like(qkv)
        att = torch.zeros(shape.B, HEADS, shape.T, shape.T, device=self.device)
        out = Guarded((shape.B, shape.T, C), self.device)
        call = partial(self.library.launch, "attention", out, qkvr, att, inp, shape.B, shape.T, C, HEADS)
        fused = partial(reference.fused_attention, qkv, HEADS)
        written_out = partial(reference.attention, qkv, HEADS)
        return Problem(
            entry=lambda _: Entry.writing(out, call),
            expected=reference.attention(qkv.double(), HEADS),
            limits=op_limits(self.precision),
            peers={f"torch-{self.precision}": {"fused attention": fused, "matmuls and softmax": written_out}},
            bytes=qkv.nbytes + out.values.nbytes,
            flops=attention_flops(shape),
            precision=self.precision,
            reset=lambda: inp[: qkv.numel()].copy_(qkv.flatten()),
        )


def attention_flops(shape: Shape, channels: int = C) -> int:
    """Both products, over the scores that the mask leaves."""
    return 2 * shape.tokens * (shape.T + 1) * channels


def matmul(
    library: ModelLibrary | SplitK, dims: Dims, precision: Precision, device: str, sms: int
) -> Problem:
    inp, weight = matmul_operands(dims, device)
    bias = None if MODEL.matmul_site(dims.N, dims.K) == "logits" else torch.randn(dims.N, device=device) / 4
    out = Guarded((dims.M, dims.N), device)

    def entry(case: Case) -> Entry:
        if not isinstance(library, SplitK):
            call = partial(library.launch, "matmul", out, inp, weight, bias, 1, dims.M, dims.K, dims.N)
            return Entry.writing(out, call)
        mode, asked = str(case.path), case.slices_asked or 0
        schedule, slices, blocks = library.plan(dims, mode, asked)
        call = partial(library.matmul, out, inp, weight, bias, dims, mode, asked)
        return Entry.writing(out, call, schedule=schedule, slices=slices, blocks_per_sm=blocks / sms)

    return Problem(
        entry=entry,
        expected=functional.linear(inp.double(), weight.double(), None if bias is None else bias.double()),
        limits=op_limits(precision),
        peers={f"cublas-{precision}": cublas_calls(inp, weight, bias)},
        bytes=sum(tensor.nbytes for tensor in (inp, weight, bias, out.values) if tensor is not None),
        flops=2 * dims.M * dims.N * dims.K,
        precision=precision,
    )


def causal_softmax(scores: Tensor, scale: float) -> Tensor:
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
    return (scale * scores.double()).masked_fill_(future, -math.inf).softmax(-1)


def softmax_problem(library: Library, shape: Shape, device: str) -> Problem:
    """It works in place, so the scores that `reset` puts back are its poison."""
    heads, scale = shape.B * HEADS, 1 / math.sqrt(C // HEADS)
    scores = torch.randn(heads, shape.T, shape.T, device=device) / scale
    att = Guarded.holding(scores)
    call = partial(softmax, library, att, heads, shape.T, scale)
    entry = Entry(call, lambda: att.values.tril(), lambda: None, lambda: sum(att.strays()))
    moved = 4 * heads * shape.T * (shape.T + 1)  # the lower triangle, read and written
    return Problem(
        entry=lambda _: entry,
        expected=causal_softmax(scores, scale),
        limits=op_limits("fp32"),
        peers={"copy": copy_calls(moved, device)},
        bytes=moved,
        reset=lambda: att.values.copy_(scores),
    )
