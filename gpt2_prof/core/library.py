"""A built shim, called through ctypes. Only child processes load one, and none needs torch for it."""

import ctypes
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from gpt2_prof.core.work import FLOAT

Tokens: TypeAlias = "ctypes.Array[ctypes.c_int]"


Call = Callable[[], object]


class OnDevice(Protocol):
    def data_ptr(self) -> int: ...


class KernelFault(Exception):
    """CUDA reported an error. The process can't use the GPU again."""


class Refused(Exception):
    """A launcher declined the request, and launched nothing."""


class Tracing(IntEnum):
    OFF = 0
    RANGES = 1
    FIRST_CALLS = 2


@dataclass(frozen=True)
class Action:
    """Something to verify or time. `prepare` comes before each `run`, and is never measured."""

    run: Call
    prepare: Call = lambda: None


def c_ints(values: Sequence[int]) -> Tokens:
    return (ctypes.c_int * len(values))(*values)


def _c_argument(value: object) -> object:
    if isinstance(value, float):
        return ctypes.c_float(value)
    return ctypes.c_void_p(value.data_ptr()) if hasattr(value, "data_ptr") else value


class Library:
    """A loaded shim. Its calls return before the GPU is done, and take tensors as their addresses."""

    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))

    def call(self, function: str, *arguments: object, returns: type | None = None) -> Any:
        entry = getattr(self.c, function)
        entry.restype = returns
        return entry(*map(_c_argument, arguments))

    def request(self, function: str, *arguments: object) -> None:
        """Call a function that returns null, or the reason why it refuses."""
        if refusal := self.call(function, *arguments, returns=ctypes.c_char_p):
            raise Refused(refusal.decode())

    def wait(self) -> None:
        """Wait for every stream of the GPU. Raises KernelFault if CUDA reports an error."""
        if error := self.call("gpt2prof_wait", returns=ctypes.c_char_p):
            raise KernelFault(error.decode())

    def launched(self) -> list[str]:
        """Return the symbols of the kernels launched since the last call. The first begins the record."""
        return sorted(set(self.call("gpt2prof_launched", returns=ctypes.c_char_p).decode().split()))

    def shorten(self, symbol: str, blocks: int, share: float) -> None:
        """From now on, run only the first `share` of a kernel's grid whenever that has so many blocks."""
        self.call("gpt2prof_shorten", symbol.encode(), ctypes.c_longlong(blocks), float(share))


class ModelLibrary(Library):
    """The shim around a team's model, built from shims/model.cu."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.cache_owner: object = None  # whose sequences the KV cache holds
        self.call("gpt2prof_start")

    @classmethod
    def anew(cls, path: Path) -> "ModelLibrary":
        """Load a library once more, with static variables of its own.

        Other weights need that, since right code may keep a converted copy of the weights at each address.
        """
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".so") as copy:
            return cls(shutil.copyfile(path, Path(copy.name)))

    @contextmanager
    def model(self, checkpoint: Path) -> Iterator[None]:
        """Open the model for one shape, since the course's gpt2.cuh may size its buffers only once."""
        self.call("gpt2prof_open", bytes(checkpoint))
        yield
        self.call("gpt2prof_close")

    def _copy(self, to: object, source: object, floats: int) -> None:
        self.wait()
        self.call("gpt2prof_copy", to, source, ctypes.c_size_t(FLOAT * floats))
        self.wait()

    def _logits(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.call("gpt2prof_logits", returns=ctypes.c_void_p))

    def copy_logits(self, to: "OnDevice | ctypes.Array[ctypes.c_float]", floats: int) -> None:
        self.wait()
        self._copy(to, self._logits(), floats)

    def overwrite_logits(self, source: OnDevice, floats: int) -> None:
        self._copy(self._logits(), source, floats)
        self.call("gpt2prof_scatter_logits")

    def clear_outputs(self) -> None:
        """From now on, zero each op's `cleared` buffers before the model calls it."""
        self.call("gpt2prof_clear_outputs")

    def trace(self, mode: Tracing, passed_over: Sequence[str] = ()) -> None:
        """With FIRST_CALLS, the profiler is also off during the ops that are `passed_over`."""
        self.call("gpt2prof_trace", int(mode))
        for op in passed_over:
            self.call("gpt2prof_pass_over", op.encode())
