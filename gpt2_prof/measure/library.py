"""A built shim, called through ctypes. Only child processes load one, and none needs torch for it."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol

from gpt2_prof.core.model import Shape


class OnDevice(Protocol):
    def data_ptr(self) -> int: ...


Argument = OnDevice | int | None


class KernelFault(Exception):
    """CUDA reported an error. The process can't use the GPU again."""


class Tracing(IntEnum):
    OFF = 0
    RANGES = 1
    FIRST_CALLS = 2


def c_arguments(arguments: Sequence[Argument]) -> list[Any]:
    """Tensors become their addresses."""
    return [a if a is None or isinstance(a, int) else ctypes.c_void_p(a.data_ptr()) for a in arguments]


class Library:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        self.c.gpt2prof_wait.restype = ctypes.c_char_p

    def wait(self) -> None:
        if error := self.c.gpt2prof_wait():
            raise KernelFault(error.decode())


class ModelLibrary(Library):
    """shims/model.cu. Calls return before the GPU is done: `wait` for it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.c.gpt2prof_logits.restype = ctypes.c_void_p
        self.c.gpt2prof_start()

    def launch(self, op: str, *arguments: Argument) -> None:
        """Call `<op>_forward` with the kernel contract's arguments."""
        getattr(self.c, f"gpt2prof_{op}")(*c_arguments(arguments))

    @contextmanager
    def model(self, checkpoint: Path) -> Iterator[None]:
        """One model for one shape: the course's sizes its buffers on the first pass, for good."""
        self.c.gpt2prof_open(bytes(checkpoint))
        yield
        self.c.gpt2prof_close()

    def forward(self, tokens: "ctypes.Array[ctypes.c_int]", shape: Shape) -> None:
        self.c.gpt2prof_forward(tokens, shape.B, shape.T)

    def copy_logits(self, to: OnDevice, floats: int) -> None:
        logits = ctypes.c_void_p(self.c.gpt2prof_logits())
        self.c.gpt2prof_copy(ctypes.c_void_p(to.data_ptr()), logits, ctypes.c_size_t(4 * floats))
        self.wait()

    def prefill_products(self) -> None:
        """From now on, clear the matmul's and attention's outputs before each call in a pass."""
        self.c.gpt2prof_prefill_products()

    def trace(self, mode: Tracing) -> None:
        self.c.gpt2prof_trace(int(mode))
