"""The paragraph for a change whose technique has none."""

import math

from gpt2_prof.analysis.counters import Counters
from gpt2_prof.core.words import at, listed
from gpt2_prof.ops import noun
from gpt2_prof.techniques.technique import Evidence, moved

COUNTS = (Counters.sectors_per_load, Counters.instructions, Counters.blocks)
METRICS = {f"the count of {metric.label}": metric for metric in COUNTS} | {
    metric.label: metric for metric in (Counters.l2_bytes, Counters.dram_bytes, Counters.occupancy)
}


def by_counters(evidence: Evidence) -> str | None:
    """Tell of the two counters that moved most."""
    if not (pair := evidence.main_pair()):
        return None
    _, before, new, after = pair
    readings = [(what, metric.of(before), metric.of(after), metric.write) for what, metric in METRICS.items()]
    moves = {abs(math.log(b / a)): moved(what, a, b, write) for what, a, b, write in readings if a and b}
    largest = [moves[move] for move in sorted(moves, reverse=True)[:2] if move > math.log(1.25)]
    nothing = "no count of accesses, instructions, traffic or warps moves by a quarter"
    what = listed(filter(None, largest)) or nothing
    return f"In {noun(new.name)}{at(new.shape)}, {what}." if moves else None
