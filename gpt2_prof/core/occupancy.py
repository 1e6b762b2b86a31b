"""What a kernel needs of an SM, and how many of its warps an SM can then hold."""

from dataclasses import dataclass
from math import ceil
from typing import Literal, NamedTuple

WARP, MOST_THREADS = 32, 1024
SCHEDULERS, REGISTERS_OF_SCHEDULER, REGISTER_STEP = 4, 16384, 256  # a warp's registers come in such steps

Resource = Literal["registers", "shared memory", "block size"]


class Sm(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    reserved_bytes: int = 1024  # of shared memory, which the driver takes in each block
    shared_step: int = 128


SMS = {
    "sm_75": Sm(32, 16, 64, reserved_bytes=0, shared_step=256),
    "sm_80": Sm(64, 32, 164),
    "sm_86": Sm(48, 16, 100),
    "sm_87": Sm(48, 16, 164),
    "sm_89": Sm(48, 24, 100),
    "sm_90": Sm(64, 32, 228),
    "sm_100": Sm(64, 32, 228),
    "sm_120": Sm(48, 24, 100),
}


class Occupancy(NamedTuple):
    share: float  # of the warps that an SM can hold
    blocks: int  # on an SM
    limit: Resource
    exact: bool = True  # or else an upper bound, since the launch is not fully known


def occupancy(sm: Sm, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps = ceil(threads / WARP)
    of_warp = REGISTER_STEP * ceil(WARP * max(1, registers) / REGISTER_STEP)
    of_block = sm.shared_step * ceil(max(1, shared_bytes + sm.reserved_bytes) / sm.shared_step)
    room: dict[Resource, int] = {
        "block size": min(sm.warps // warps, sm.blocks) if threads <= MOST_THREADS else 0,
        "registers": SCHEDULERS * (REGISTERS_OF_SCHEDULER // of_warp) // warps,
        "shared memory": 1024 * sm.shared_kib // of_block,
    }
    limit = min(room, key=room.__getitem__)
    return Occupancy(room[limit] * warps / sm.warps, room[limit], limit)


@dataclass(frozen=True)
class KernelResources:
    kernel: str  # with its template arguments
    registers: int  # of a thread
    spilled_bytes: int  # that a thread stores
    stack_bytes: int  # a thread's local memory: its spills, and arrays that are not kept in registers
    shared_bytes: int  # static
    dynamic_bytes: int | None = None  # None, here and for the threads, unless the source settles it
    threads: int | None = None
    most_threads: int = MOST_THREADS  # by its launch bounds

    def occupancy(self, arch: str) -> Occupancy | None:
        if not (sm := SMS.get(arch.removesuffix("a"))):
            return None
        if self.threads and self.threads > self.most_threads:
            return Occupancy(0, 0, "block size")
        sizes = [self.threads] if self.threads else range(self.most_threads, 0, -WARP)
        shared = self.shared_bytes + (self.dynamic_bytes or 0)
        best = max((occupancy(sm, size, self.registers, shared) for size in sizes), key=lambda fit: fit.share)
        return best._replace(exact=bool(self.threads) and self.dynamic_bytes is not None)
