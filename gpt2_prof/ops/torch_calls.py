"""Ways to call PyTorch and cuBLAS at their best. This imports torch, so import it inside a function."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from gpt2_prof.core.library import Call


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def replayed(work: Call) -> Call:
    """The same work and result from one CUDA graph, which spares PyTorch the time spent in Python."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    def replay(_keeps_its_tensors_alive: Call = work) -> object:
        graph.replay()
        return result

    return replay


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
    """Return two ways to copy memory, each of which reads half of the bytes and writes half."""
    source = torch.randn(max(1, moved_bytes // 8), device=device)
    target = torch.empty_like(source)

    def by_runtime() -> None:
        target.copy_(source)

    def by_kernel() -> None:
        torch.neg(source, out=target)

    return {"memcpy": by_runtime, "elementwise kernel": by_kernel}
