"""The least work that a call needs, and the ceilings that turn that work into a floor on its time."""

from collections.abc import Mapping
from dataclasses import dataclass

FLOAT = 4  # bytes
# The names under which a run stores the ceilings that it measured.
DRAM_RATE, FP32_RATE, TF32_RATE = "dram_bytes_per_s", "fp32_flops_per_s", "tf32_flops_per_s"
FP16_RATE = "fp16_flops_per_s"


@dataclass(frozen=True)
class Work:
    """One call's useful arithmetic, and its bytes if every input is read and every output written once."""

    flops: float
    bytes: float


@dataclass(frozen=True)
class Ceilings:
    dram: float  # bytes per second
    fp32: float  # FLOP per second
    tf32: float | None
    measured: bool

    def math(self, tensor: bool) -> float | None:
        return self.tf32 if tensor else self.fp32

    def floor_ms(self, work: Work, tensor: bool) -> float | None:
        rate = self.math(tensor)
        return 1000 * max(work.flops / rate, work.bytes / self.dram) if rate else None

    def memory_bound(self, work: Work, tensor: bool) -> bool:
        """Whether the floor is set by the bytes rather than by the arithmetic."""
        rate = self.math(tensor)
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
        return Ceilings(dram, fp32, measured.get(TF32_RATE) or None, measured=True)
    return DATA_SHEETS.get(gpu_name or "")
