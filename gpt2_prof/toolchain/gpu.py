"""The GPU of this machine, asked of the driver directly: importing torch for it would take seconds."""

import ctypes
import re
from functools import cache

from gpt2_prof.core import InputError
from gpt2_prof.core.gpu import Gpu

COURSE_ARCH = "sm_86"

# Values of CUdevice_attribute.
CLOCK_KHZ, SM_COUNT, COMPUTE_MODE, MEMORY_CLOCK_KHZ, L2_BYTES = 13, 16, 20, 36, 38
MAJOR, MINOR, SHARED_BYTES_PER_SM = 75, 76, 81


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


def find_gpu() -> Gpu | None:
    """The first device that CUDA would use."""
    driver, device = _driver(), ctypes.c_int()
    if driver is None or driver.cuDeviceGet(ctypes.byref(device), 0) != 0:
        return None

    def attribute(number: int) -> int | None:
        value = ctypes.c_int()
        return value.value if driver.cuDeviceGetAttribute(ctypes.byref(value), number, device) == 0 else None

    def megahertz(number: int) -> float | None:
        return kilohertz / 1000 if (kilohertz := attribute(number)) else None

    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    return Gpu(
        name=name.value.decode(),
        compute_capability=f"{attribute(MAJOR)}.{attribute(MINOR)}",
        sm_count=attribute(SM_COUNT),
        memory_bytes=memory.value or None,
        l2_bytes=attribute(L2_BYTES),
        shared_bytes_per_sm=attribute(SHARED_BYTES_PER_SM),
        max_sm_clock_mhz=megahertz(CLOCK_KHZ),
        max_memory_clock_mhz=megahertz(MEMORY_CLOCK_KHZ),
    )


def require_gpu() -> Gpu:
    if gpu := find_gpu():
        return gpu
    raise InputError(
        "there is no NVIDIA GPU here; use `gpt2prof submit` on a cluster, or `gpt2prof report --example`"
    )


def takes_several_processes() -> bool:
    """Whether processes can share the GPU. Some sites put theirs in an exclusive mode."""
    driver, mode = _driver(), ctypes.c_int(-1)
    asked = driver is not None and driver.cuDeviceGetAttribute(ctypes.byref(mode), COMPUTE_MODE, 0) == 0
    return asked and mode.value == 0


def driver_version() -> str | None:
    """The newest CUDA that the driver supports."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def choose_arch(asked: str | None = None) -> str:
    """The architecture asked for; else this machine's, with Hopper's own instructions; else the course's."""
    if asked:
        if not re.fullmatch(r"sm_[0-9]{2,3}a?", asked):
            raise InputError(
                f"{asked!r} is not an architecture; write sm_86 (A40), sm_80 (A100) or sm_90a (H100, H200)"
            )
        return asked
    gpu = find_gpu()
    if gpu is None or gpu.compute_capability is None:
        return COURSE_ARCH
    arch = "sm_" + gpu.compute_capability.replace(".", "")
    return "sm_90a" if arch == "sm_90" else arch
