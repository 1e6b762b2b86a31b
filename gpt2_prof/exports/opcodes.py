"""What a machine instruction does, by its opcode in ncu's source page."""

import math
import re

STORE = re.compile("ST|RED|ATOM")
# The FLOPs of one lane. The compiler also sets registers with `HFMA2.MMA`, so that one is left out.
FLOPS = {"FFMA": 2, "FADD": 1, "FMUL": 1, "DFMA": 2, "DADD": 1, "DMUL": 1, "HFMA2": 4, "HADD2": 2, "HMUL2": 2}
NOT_MATH = re.compile(r"HFMA2\.MMA|HADD2\.F32")  # the second is a conversion
# A product's m, n and k: of one warp, or of the four warps that share a `wgmma`.
WARP_PRODUCT = re.compile(r"[HD]MMA\.(16|8)(8)(\d+)")
GROUP_PRODUCT = re.compile(r"HGMMA\.(\d+)x(\d+)x(\d+)")
# LineCounters' fields that count the warps of some opcodes.
BY_WARP = {
    "local_instructions": re.compile("LDL|STL"),
    "fp64_instructions": re.compile(r"D(?:ADD|MUL|FMA|SETP|MNMX)|[FI]2[FI]\S*\.F64|MUFU\S*64H"),
    "tensor_instructions": re.compile(r"\w+MMA"),
    "barriers": re.compile(r"BAR\b"),
}
ATOMIC = re.compile(r"ATOM|REDG?\b")


def _flops(opcode: str, warps: int, lanes: int) -> int:
    if sides := WARP_PRODUCT.match(opcode):
        return 2 * math.prod(map(int, sides.groups())) * warps
    if sides := GROUP_PRODUCT.match(opcode):
        return 2 * math.prod(map(int, sides.groups())) * warps // 4
    return 0 if NOT_MATH.match(opcode) else FLOPS.get(opcode.partition(".")[0], 0) * lanes


def counts_by_kind(opcode: str, warps: int, lanes: int) -> dict[str, int]:
    """Return what an instruction adds to LineCounters' fields, given how many warps and lanes ran it."""
    counts = {name: warps for name, kind in BY_WARP.items() if kind.match(opcode)}
    if ATOMIC.match(opcode):
        counts["atomic_lanes"] = lanes
    if lanes and (flops := _flops(opcode, warps, lanes)):
        counts |= {"flops": flops, "math_instructions": warps}
    return counts
