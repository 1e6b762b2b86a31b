"""The GPU's free memory, asked of NVML. CUDA would tell it only to a process with a context."""

import ctypes
from contextlib import suppress


def free_bytes() -> int | None:
    """Return the free memory of the first device that CUDA would use. None if unknown, as under MIG."""
    with suppress(OSError):
        cuda, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
        bus, device = ctypes.create_string_buffer(32), ctypes.c_void_p()
        total_free_used = (ctypes.c_ulonglong * 3)()
        if not (
            cuda.cuInit(0)
            or cuda.cuDeviceGetPCIBusId(bus, len(bus), 0)
            or nvml.nvmlInit_v2()
            or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(device))
            or nvml.nvmlDeviceGetMemoryInfo(device, total_free_used)
        ):
            return int(total_free_used[1])
    return None
