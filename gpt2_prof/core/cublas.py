"""Which cuBLAS a built shim calls.

A process with PyTorch gives the shim PyTorch's copy, and one without gives it the toolkit's. Their versions
can differ, and with them the kernels that they choose. So verification names its copy, and the processes
that time and profile load that one first.
"""

import ctypes
import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from gpt2_prof.core.library import Library

TOOL = "cuBLAS"  # its name among a run's versions
FUNCTIONS = ("cublasLtGetProperty", "cublasGetProperty")  # one of each library, in the order that they load


def _file_with(library: Library, function: str) -> Path:
    facts = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(getattr(library.c, function), facts)
    return Path(os.fsdecode(facts[0] or b""))


def _version_part(library: Library, index: int) -> int:
    number = ctypes.c_int()
    library.call("cublasGetProperty", index, ctypes.byref(number))
    return number.value


class Cublas(BaseModel):
    version: str
    files: list[Path]

    @classmethod
    def called_by(cls, library: Library) -> Self | None:
        if not all(hasattr(library.c, function) for function in FUNCTIONS):
            return None
        version = ".".join(str(_version_part(library, index)) for index in range(3))
        return cls(version=version, files=[_file_with(library, function) for function in FUNCTIONS])

    def load(self) -> None:
        """Load these libraries, so that a shim loaded later uses them. A moved run may lack them."""
        if all(file.is_file() for file in self.files):
            for file in self.files:
                ctypes.CDLL(str(file))
