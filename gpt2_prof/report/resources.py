"""A kernel's registers, spills, shared memory and occupancy, as the cells of a table."""

from collections.abc import Iterable

from gpt2_prof.core.occupancy import MOST_THREADS, KernelResources
from gpt2_prof.core.units import MISSING, NBSP, percent, size

HEADER = ["Kernel", "Registers", "Spills", "Stack", "Shared", "Threads", "Occupancy", "Limited by"]
UNKNOWN_LAUNCH = (
    "≤ marks an upper bound: the source does not settle that launch's block size or dynamic shared memory."
)


def occupancy_cell(kernel: KernelResources, arch: str) -> str:
    if (found := kernel.occupancy(arch)) is None:
        return MISSING
    return percent(found.share) if found.exact else f"≤ {percent(found.share)}"


def bytes_cell(count: int) -> str:
    return size(count) if count >= 1000 else f"{count}{NBSP}B" if count else "none"


def shared_cell(kernel: KernelResources) -> str:
    if kernel.dynamic_bytes is None:
        return f"{bytes_cell(kernel.shared_bytes)} + ?" if kernel.shared_bytes else "?"
    return bytes_cell(kernel.shared_bytes + kernel.dynamic_bytes)


def resource_row(kernel: KernelResources, arch: str) -> list[str]:
    found, limit = kernel.occupancy(arch), ""
    if found and not found.blocks:
        limit = f"{found.limit}: it can't launch"
    elif found and found.exact and found.share < 1:
        limit = found.limit
    bound = f"≤ {kernel.most_threads}" if kernel.most_threads < MOST_THREADS else "?"
    local = [bytes_cell(kernel.spilled_bytes), bytes_cell(kernel.stack_bytes)]
    launch = [shared_cell(kernel), str(kernel.threads or bound), occupancy_cell(kernel, arch), limit]
    return [kernel.kernel, str(kernel.registers), *local, *launch]


def legend(kernels: Iterable[KernelResources], arch: str) -> str:
    bounded = any((found := kernel.occupancy(arch)) and not found.exact for kernel in kernels)
    about = f"Occupancy is the share of an SM's warps that these needs allow on {arch}; it is not measured."
    return f"{about}\n{UNKNOWN_LAUNCH}" if bounded else about
