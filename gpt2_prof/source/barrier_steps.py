"""A kernel's code, divided at its barriers."""

from typing import NamedTuple

from gpt2_prof.core.places import Place
from gpt2_prof.source.control import LOOPS, path_to
from gpt2_prof.source.patterns import Statement
from gpt2_prof.source.rewriting.written import KernelEntry, callee

BARRIER = "__syncthreads"


class BarrierStep(NamedTuple):
    """What runs from one barrier up to and with the next."""

    lines: set[Place]
    loops: list[Statement]  # the outermost of those that lie wholly inside it
    barrier: Place | None  # None at the kernel's end


def steps_of(entry: KernelEntry) -> list[BarrierStep]:
    """Return the steps in the order in which they run, those of the functions that it calls included."""
    barriers = [part for part in entry.reached if callee(part.node) == BARRIER]
    with_barrier = {outer.node for barrier in barriers for _, outer in path_to(barrier)}
    steps = [BarrierStep(set(), [], None)]
    for part in entry.reached:
        if callee(part.node) == BARRIER:
            steps[-1:] = steps[-1]._replace(barrier=part.node.place), BarrierStep(set(), [], None)
        elif not part.node.children:
            steps[-1].lines.add(part.node.place)
        elif part.node.kind in LOOPS and part.node not in with_barrier:
            loop = Statement.of(part.node)  # which is reached after the loops inside it
            steps[-1].loops[:] = *(inner for inner in steps[-1].loops if not loop.holds(*inner.place)), loop
    return steps
