"""What is known about a GPU. An imported file may give little more than its name."""

from pydantic import BaseModel


class Gpu(BaseModel):
    name: str
    compute_capability: str | None = None  # "8.6"
    sm_count: int | None = None
    memory_bytes: int | None = None
    l2_bytes: int | None = None
    shared_bytes_per_sm: int | None = None
    max_sm_clock_mhz: float | None = None
    max_memory_clock_mhz: float | None = None
    unnamed: bool = False  # an imported file gave only its compute capability, which `name` then describes

    @property
    def lacks_tf32(self) -> bool:
        """Whether the GPU is older than Ampere. Asking it for TF32 silently gives FP32."""
        major = (self.compute_capability or "").partition(".")[0]
        return major.isdecimal() and int(major) < 8
