"""The least work that a call needs, and the ceilings that turn that work into a floor on its time."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

FLOAT = 4  # bytes
# The names under which a run stores the ceilings that it measured.
DRAM_RATE, FP32_RATE, TF32_RATE = "dram_bytes_per_s", "fp32_flops_per_s", "tf32_flops_per_s"
FP16_RATE = "fp16_flops_per_s"


@dataclass(frozen=True)
class Work:
    """One call's useful arithmetic, and its bytes if every input is read and every output written once."""

    flops: float
    bytes: float


class Arithmetic(StrEnum):
    """What a kernel multiplies in. All but FP32 run on tensor cores."""

    FP32 = "FP32"
    TF32 = "TF32"
    FP16 = "FP16"
    BF16 = "BF16"
    TENSOR = "TF32 or FP16"  # the format is not known, and the kernel is held to the lower ceiling


SIXTEEN_BITS = (Arithmetic.FP16, Arithmetic.BF16)


@dataclass(frozen=True)
class Ceilings:
    dram: float  # bytes per second
    fp32: float  # FLOP per second
    tf32: float | None
    measured: bool
    fp16: float | None = None  # taken as twice TF32's where it was not measured

    def math(self, arithmetic: Arithmetic) -> float | None:
        if arithmetic in SIXTEEN_BITS:
            return self.fp16 or (self.tf32 and 2 * self.tf32)
        return self.fp32 if arithmetic is Arithmetic.FP32 else self.tf32

    def floor_ms(self, work: Work, arithmetic: Arithmetic) -> float | None:
        rate = self.math(arithmetic)
        return 1000 * max(work.flops / rate, work.bytes / self.dram) if rate else None

    def memory_bound(self, work: Work, arithmetic: Arithmetic) -> bool:
        """Whether the floor is set by the bytes rather than by the arithmetic."""
        rate = self.math(arithmetic)
        return rate is not None and work.bytes / self.dram >= work.flops / rate


# Dense rates, by the name that the driver reports.
DATA_SHEETS = {
    "NVIDIA A40": Ceilings(696e9, 37.4e12, 74.8e12, measured=False),
    "NVIDIA H100 80GB HBM3": Ceilings(3350e9, 67e12, 494.7e12, measured=False),
    "NVIDIA H200": Ceilings(4800e9, 67e12, 494.7e12, measured=False),
}


def ceilings_of(measured: Mapping[str, float], gpu_name: str | None) -> Ceilings | None:
    dram, fp32 = measured.get(DRAM_RATE), measured.get(FP32_RATE)
    if dram and fp32:
        return Ceilings(dram, fp32, measured.get(TF32_RATE) or None, True, measured.get(FP16_RATE) or None)
    return DATA_SHEETS.get(gpu_name or "")
