"""A call of cuBLAS that leaves the tensor cores idle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.diagnoses.cases import PartCase, function_of
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.source.call_kinds import MATRIX_CALL
from gpt2_prof.source.rewriting.tf32 import with_tf32


def _is_plain(part: PartProfile) -> bool:
    return part.in_library and part.arithmetic is Arithmetic.FP32


def _plain_ms(profile: Profile) -> float:
    return sum(part.kernel_ms for part in profile.parts.values() if _is_plain(part))


@dataclass(frozen=True)
class PlainFp32Library(KernelProblem):
    faster: float  # the TF32 ceiling over the FP32 one

    name = "plain FP32 in cuBLAS"
    suggestion = (
        "Call `cublasSetMathMode` with `CUBLAS_TF32_TENSOR_OP_MATH` just before the product, on the handle "
        "that the product is given; or use `cublasGemmEx` with `CUBLAS_COMPUTE_32F_FAST_TF32`."
    )
    in_main_kernel = False
    is_simple = in_host_code = True

    @classmethod
    def detect(cls, case: PartCase) -> Iterator[Self]:
        part, ceilings = case.part, case.results.ceilings
        if _is_plain(part) and part.work and ceilings and ceilings.tf32:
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

    def offer(self) -> Offer:
        calls = (call for part in self.parts for call in self.case.source.code.calls(function_of(part.name)))
        edits = with_tf32(self.case.written, [call.place for call in calls if MATRIX_CALL.match(call.name)])
        return Offer("tf32", edits, Gauge("cuBLAS's time in plain FP32", duration, _plain_ms, "nsys"))
