"""A call of cuBLAS that leaves the tensor cores idle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.core.units import times
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.diagnoses.cases import PartCase
from gpt2_prof.diagnoses.slowdown import KernelProblem


@dataclass(frozen=True)
class PlainFp32Library(KernelProblem):
    faster: float  # the TF32 ceiling over the FP32 one

    name = "plain FP32 in cuBLAS"
    suggestion = (
        "Call `cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)` on each new handle, or use "
        "`cublasGemmEx` with `CUBLAS_COMPUTE_32F_FAST_TF32`."
    )
    in_main_kernel = False
    is_simple = in_host_code = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, ceilings = case.part, case.results.ceilings
        if (
            part.in_library
            and part.arithmetic is Arithmetic.FP32
            and part.work
            and ceilings
            and ceilings.tf32
        ):
            tf32, fp32 = (ceilings.floor_ms(part.work, kind) for kind in (Arithmetic.TF32, Arithmetic.FP32))
            yield cls(case, 1 - (tf32 or 0) / (fp32 or 1), ceilings.tf32 / ceilings.fp32)

    @property
    def evidence(self) -> str:
        return f"the tensor cores stay idle, though their TF32 ceiling is {times(self.faster)} FP32's"

    @property
    def part_ms(self) -> float:
        """The repair lowers the floor too, so the saving is not limited to the time above it."""
        return self.weight * self.part.kernel_ms

    @property
    def cost(self) -> str:
        return (
            f"At the same share of its floor's speed, TF32 would save {self.time_lost}; it saves less on "
            "operands that are not 16-byte aligned."
        )
