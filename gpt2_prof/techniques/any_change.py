"""The paragraph for a change whose technique has none."""

import math
from collections.abc import Callable

from gpt2_prof.core.units import large_count, number, percent, size
from gpt2_prof.core.words import at, counted, listed
from gpt2_prof.ops import noun
from gpt2_prof.techniques.technique import Evidence, moved


def by_counters(evidence: Evidence) -> str | None:
    """The three counters that moved most."""
    if not (pair := evidence.main_pair()):
        return None
    _, before, new, after = pair
    sectors = before.sectors_per_request(), after.sectors_per_request()
    readings: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        ("the count of sectors for each load", *sectors, number),
        ("the count of warp instructions", before.instructions, after.instructions, large_count),
        ("L2 traffic", before.l2_bytes, after.l2_bytes, size),
        ("DRAM traffic", before.dram_bytes, after.dram_bytes, size),
        ("occupancy", before.occupancy, after.occupancy, percent),
        ("the grid", before.blocks, after.blocks, lambda n: counted(n, "block")),
    ]
    moves = {abs(math.log(b / a)): moved(what, a, b, write) for what, a, b, write in readings if a and b}
    largest = [moves[move] for move in sorted(moves, reverse=True)[:3] if move > math.log(1.25)]
    nothing = "no count of accesses, instructions, traffic or warps moves by a quarter"
    what = listed(filter(None, largest)) or nothing
    return f"In {noun(new.name)}{at(new.shape)}, {what}." if moves else None
