"""shims/softmax.cu, split_k.cu and prototypes.cu, called through ctypes. The shims explain the arguments."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any, Protocol

from gpt2_prof.bench.request import Dims
from gpt2_prof.measure.library import Argument, Library, OnDevice, c_arguments


class Refused(Exception):
    """A launcher declined the request, and launched nothing."""


class Matrix(OnDevice, Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def stride(self, dim: int, /) -> int: ...


def softmax(library: Library, att: OnDevice, heads: int, tokens: int, scale: float) -> None:
    library.c.gpt2prof_softmax(*c_arguments([att, heads, tokens]), ctypes.c_float(scale))


def ints(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int]":
    return (ctypes.c_int * len(values))(*values)


class Refusing:
    """A library whose functions return null, or the reason for a refusal."""

    def __init__(self, c: ctypes.CDLL) -> None:
        self.c = c

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self.c, name)
        function.restype = ctypes.c_char_p
        if refusal := function(*arguments):
            raise Refused(refusal.decode())


class SplitK(Refusing):
    def plan(self, dims: Dims, mode: str, slices: int) -> tuple[str, int, int]:
        """The schedule, slices and blocks that a request comes to."""
        schedule, granted, blocks = ctypes.c_char_p(), ctypes.c_int(), ctypes.c_int()
        answers = map(ctypes.byref, (schedule, granted, blocks))
        self.call("gpt2prof_split_k_plan", *astuple(dims), mode.encode(), slices, *answers)
        return (schedule.value or b"").decode(), granted.value, blocks.value

    def matmul(
        self,
        out: OnDevice,
        inp: OnDevice,
        weight: OnDevice,
        bias: Argument,
        dims: Dims,
        mode: str,
        slices: int,
    ) -> None:
        pointers = c_arguments([out, inp, weight, bias])
        self.call("gpt2prof_split_k_matmul", *pointers, dims.M, dims.N, dims.K, mode.encode(), slices)


class Prototypes(Refusing):
    def int4(
        self,
        out: OnDevice,
        inp: OnDevice,
        codes: OnDevice,
        scales: OnDevice,
        dims: Dims,
        group: int,
        slices: int = 0,
    ) -> None:
        pointers = c_arguments([out, inp, codes, scales])
        self.call("prototype_matmul_int4", *pointers, dims.M, dims.N, dims.K, group, slices)

    def shared_output(self, products: Sequence[tuple[OnDevice, Matrix, Matrix]]) -> None:
        """Each product is (out, inp, weight). The last two may be slices of wider matrices."""
        pointers = [(ctypes.c_void_p * len(products))(*(p[i].data_ptr() for p in products)) for i in range(3)]
        sizes = [(x.shape[0], w.shape[0], x.shape[1], x.stride(0), w.stride(0)) for _, x, w in products]
        columns = [ints([size[i] for size in sizes]) for i in range(5)]
        self.call("prototype_matmul_shared_output", *pointers, *columns, len(products))

    @contextmanager
    def gather_plan(
        self,
        dims: Dims,
        out_rows: tuple[Sequence[int] | None, int],
        inp_rows: tuple[Sequence[int] | None, int],
        inp_cols: tuple[Sequence[int] | None, int],
        weight_cols: tuple[Sequence[int] | None, int],
    ) -> Iterator[ctypes.c_void_p]:
        """Each list of indices, None for 0, 1, 2, ..., comes with the extent that it indexes."""
        plan = ctypes.c_void_p()
        lists = [
            argument
            for indices, extent in (out_rows, inp_rows, inp_cols, weight_cols)
            for argument in (None if indices is None else ints(indices), extent)
        ]
        self.call("prototype_gather_plan", ctypes.byref(plan), *lists, *astuple(dims))
        try:
            yield plan
        finally:
            self.c.prototype_gather_free(plan)

    def gather(
        self, out: OnDevice, inp: OnDevice, weight: OnDevice, plan: ctypes.c_void_p, slices: int = 0
    ) -> None:
        self.call("prototype_matmul_gather", *c_arguments([out, inp, weight]), plan, slices)
