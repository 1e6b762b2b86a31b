"""What each op of a built variant can run: its kernels and its library calls, and nothing that is dead."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.ops.op import Op
from gpt2_prof.source.lexer import called_names
from gpt2_prof.toolchain.objects import HostObject
from gpt2_prof.toolchain.ptx import Kernel, read_kernels, without_prefix
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workloads import WORKLOADS

CUBLAS_HOUSEKEEPING = re.compile(
    r"cublas(?:Lt|Xt)?(?:Create|Destroy|Set|Get|Logger|Init|Shutdown)"
    r"|cublasLt(?:Matmul(?:Desc|Preference|Algo)|MatrixLayout|MatrixTransformDesc|Heuristics)"
)
CUBLAS_PRODUCT = re.compile(r"gemm|gemv|LtMatmul", re.IGNORECASE)
SHORT_FLOAT = re.compile(r"\.(?:tf32|b?f16|e[2-5]m[0-3])")


def _linkage_free(symbol: str) -> str:
    """Return a symbol without the L that marks a static kernel's stub, which its PTX name lacks."""
    return re.sub(r"L(?=\d)", "", without_prefix(symbol))


@dataclass(frozen=True)
class Reach:
    kernels: tuple[Kernel, ...]
    imported: frozenset[str]
    host_digest: str

    @property
    def cublas(self) -> list[str]:
        """The cuBLAS routines that compute. Making a handle or describing a call is no use of the library."""
        names = (name for name in self.imported if name.startswith("cublas"))
        return sorted(name.removesuffix("_v2") for name in names if not CUBLAS_HOUSEKEEPING.match(name))

    @property
    def cublas_products(self) -> list[str]:
        return [name for name in self.cublas if CUBLAS_PRODUCT.search(name)]

    @property
    def device_digest(self) -> frozenset[str]:
        return frozenset(kernel.digest for kernel in self.kernels)

    @property
    def outline(self) -> frozenset[str]:
        """Where two of these differ, the code surely does."""
        return frozenset([*(kernel.outline for kernel in self.kernels), *self.cublas])

    @property
    def may_use_tma(self) -> bool:
        opcodes = (opcode for kernel in self.kernels for opcode in kernel.opcodes)
        return bool(self.cublas_products) or any(".async.bulk" in opcode for opcode in opcodes)

    @property
    def has_own_streams(self) -> bool:
        """Whether it may make a stream that the default stream does not wait for."""
        return any(name.startswith("cudaStreamCreateWith") for name in self.imported)

    @property
    def multiplies_halves(self) -> bool:
        """Whether a kernel of its own gives FP16 or BF16 operands to the tensor cores."""
        return any(traits(kernel).tensor_formats & {"FP16", "BF16"} for kernel in self.kernels)

    @property
    def may_round(self) -> bool:
        """Whether any value can pass through a format shorter than FP32. cuBLAS decides that at run time."""
        opcodes = {opcode for kernel in self.kernels for opcode in kernel.opcodes}
        return bool(self.cublas_products) or any(map(SHORT_FLOAT.search, opcodes))


class Program:
    def __init__(self, host: bytes, ptx: str) -> None:
        self._host = HostObject(host)
        self._kernels = read_kernels(ptx)
        self.ops = {name: self._reach(self._roots(op)) for name, op in MODEL_OPS.items()}
        self.forward = self._reach(["gpt2prof_forward"])
        entries = ["gpt2prof_pass", *(op.symbol for op in MODEL_OPS.values())]
        called = called_names("\n".join(workload.entry_points for workload in WORKLOADS.values()))
        entries += [name for name in called if name.startswith("gpt2prof_")]
        if "gpt2prof_pass" not in self._host.symbols:  # another shim than the model's
            entries = [name for name in self._host.symbols if name.startswith("gpt2prof_")]
        self.running = self._reach(entries)
        initialisers = [name for name in self._host.symbols if name.startswith("_GLOBAL__sub_I")]
        self.whole = self._reach([*entries, "gpt2prof_open", "gpt2prof_close", *initialisers])

    def _roots(self, op: Op) -> list[str]:
        """Return an op's entry point, or the team's function if its parameters are not the course's."""
        if op.optional or op.symbol in self._host.symbols:
            return [op.symbol]
        mangled = re.compile(rf"_ZL?{len(op.function)}{op.function}")
        return list(filter(mangled.match, self._host.symbols))

    def _reach(self, roots: Sequence[str]) -> Reach:
        """Return what these symbols can run. One that the build lacks reaches nothing."""
        host = self._host.reach(self._host.symbols.keys() & roots)
        stubs = set(map(_linkage_free, host.defined))
        kernels = tuple(kernel for kernel in self._kernels if _linkage_free(kernel.symbol) in stubs)
        return Reach(kernels, host.imported, host.digest)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Every kernel that can run, set-up included."""
        return (*self.whole.kernels, *self.untraced.kernels)

    @property
    def may_use_tma(self) -> bool:
        return self.whole.may_use_tma or self.untraced.may_use_tma

    @property
    def untraced(self) -> Reach:
        """What only set-up code refers to. It may be left in a pointer that an op calls later."""
        known = set(map(_linkage_free, self._host.symbols))
        kernels = tuple(
            kernel
            for kernel in self._kernels
            if kernel not in self.running.kernels
            and (kernel in self.whole.kernels or _linkage_free(kernel.symbol) not in known)
        )
        return Reach(kernels, self.whole.imported - self.running.imported, "")


@lru_cache(maxsize=8)
def read_program(host_object: Path, ptx: Path) -> Program:
    return Program(host_object.read_bytes(), ptx.read_text(errors="replace"))
