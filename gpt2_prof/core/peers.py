"""What our kernels are timed beside, by the names that runs and bench results store."""

from enum import StrEnum
from typing import Literal

from gpt2_prof.core.precision import Precision

PeerMode = Literal["eager", "graph"]
PEER_MODES: dict[PeerMode, str] = {"eager": "eager", "graph": "CUDA graph"}  # as tables show them


class Peer(StrEnum):
    COPY = "copy"
    CUBLAS_FP32 = "cublas-fp32"
    CUBLAS_TF32 = "cublas-tf32"
    CUBLAS_FP16 = "cublas-fp16"
    TORCH_FP32 = "torch-fp32"
    TORCH_TF32 = "torch-tf32"
    TORCH_FP16 = "torch-fp16"
    TORCH_COMPILE = "torch-compile"

    @classmethod
    def of(cls, library: Literal["cublas", "torch"], precision: Precision) -> "Peer":
        return cls(f"{library}-{precision}")

    @property
    def precision(self) -> str:
        return self.partition("-")[2]
