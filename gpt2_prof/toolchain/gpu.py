"""The GPU of this machine, asked of the driver directly: importing torch for it would take seconds."""

import ctypes
import re
from contextlib import suppress
from functools import cache

from gpt2_prof.core import InputError
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.toolchain.discovery import torch_cuda_version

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


def _require_driver(user: str, cuda: str | None, remedy: str) -> None:
    """Refuse a driver from before CUDA `cuda`. Any driver of the same major version will do."""
    driver = driver_version()
    has, needs = (re.search(r"\d+", version or "") for version in (driver, cuda))
    if has and needs and int(has[0]) < int(needs[0]):
        raise InputError(
            f"{user} needs a driver for CUDA {needs[0]}, and this one is for {driver}; "
            f"{remedy.format(has[0])}, or update the driver"
        )


def require_driver_for_torch() -> None:
    cuda = torch_cuda_version()
    remedy = "install a PyTorch built for CUDA {} (https://pytorch.org/get-started/locally/)"
    _require_driver(f"this PyTorch is built for CUDA {cuda}, so it", cuda, remedy)


def require_driver_for_nvcc(version: str | None) -> None:
    """Refuse a driver that is too old for the runtime that this version of nvcc links into a build."""
    _require_driver(f"what nvcc {version} builds", version, "build with a CUDA {} toolkit")


def require_gpu() -> Gpu:
    """Return the GPU, if there is one and PyTorch can use it."""
    if gpu := find_gpu():
        require_driver_for_torch()
        return gpu
    raise InputError(
        "there is no NVIDIA GPU here; use `gpt2prof submit` on a cluster, or `gpt2prof report --example`"
    )


def takes_several_processes() -> bool:
    """Whether processes can share the GPU. Some sites put theirs in an exclusive mode."""
    driver, mode = _driver(), ctypes.c_int(-1)
    asked = driver is not None and driver.cuDeviceGetAttribute(ctypes.byref(mode), COMPUTE_MODE, 0) == 0
    return asked and mode.value == 0


def free_bytes() -> int | None:
    """The GPU's free memory; None if unknown, as under MIG. Unlike CUDA, NVML tells it without a context."""
    bus, device = ctypes.create_string_buffer(32), ctypes.c_void_p()
    if (driver := _driver()) is None or driver.cuDeviceGetPCIBusId(bus, len(bus), 0) != 0:
        return None
    with suppress(OSError):
        nvml, total_free_used = ctypes.CDLL("libnvidia-ml.so.1"), (ctypes.c_ulonglong * 3)()
        if not (
            nvml.nvmlInit_v2()
            or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(device))
            or nvml.nvmlDeviceGetMemoryInfo(device, total_free_used)
        ):
            return int(total_free_used[1])
    return None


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
