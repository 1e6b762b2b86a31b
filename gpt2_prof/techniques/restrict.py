"""`__restrict__`: the promise that a kernel's pointers don't overlap."""

from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import GLOBAL_LOADS, INSTRUCTIONS, REGISTERS
from gpt2_prof.core.units import large_count
from gpt2_prof.core.words import first_few, listed, sentences
from gpt2_prof.source.queries import RESTRICT
from gpt2_prof.techniques.effects import fell, occupancy_shift, other_gain, outcome, shifted, sped_up, where
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique
from gpt2_prof.toolchain.ptx import Kernel

IDEA = (
    "`__restrict__` promises that a kernel's pointers don't overlap, so the compiler may keep a value in a "
    "register across a store, and move loads ahead of one."
)


def _gains_qualifiers(inspection: Inspection, kernel: Kernel) -> bool:
    if kernel.name not in inspection.words_in(inspection.files):
        return False
    before = inspection.before
    had = [before.code.restricted_parameters(old.name) for old in inspection.replaced(kernel) if before]
    return inspection.code.restricted_parameters(kernel.name) > max(had, default=0)


def rule(inspection: Inspection) -> Judgement:
    """Judge by the source, since `__restrict__` may leave every instruction as it was."""
    if kernels := [k for k in inspection.build.program.running.kernels if _gains_qualifiers(inspection, k)]:
        read_only = any(".nc" in opcode for kernel in kernels for opcode in kernel.opcodes)
        loads = ", and loads through the read-only path" if read_only else ""
        return "yes", f"{first_few(sorted({k.name for k in kernels}))}: has __restrict__ parameters{loads}"
    if inspection.adds(lambda tokens: sum(token in RESTRICT for token in tokens)):
        return "unsure", "__restrict__ was added, but not to the parameters of a kernel that runs"
    if inspection.adds(
        lambda tokens: sum("restrict" in name.lower() for name in filter(str.isidentifier, tokens))
    ):
        return "unsure", "__restrict__ may have been added through a macro"
    return "no", "no __restrict__ was added"


def paragraph(evidence: Evidence) -> str | None:
    if not (pairs := evidence.counted_pairs):
        return None

    def gain_or_loss(old: PartProfile, new: PartProfile) -> float:
        return abs(old.ms - new.ms) if sped_up(old, new) or sped_up(new, old) else 0

    old, before, new, after = pair = max(pairs, key=lambda pair: gain_or_loss(pair.old, pair.new))
    counts = [
        shifted("the count of global loads", before.requests(), after.requests(), large_count),
        shifted("that of stores", before.requests("st"), after.requests("st"), large_count),
        shifted("the count of warp instructions", before.instructions, after.instructions, large_count),
    ]
    if not counts[0]:
        return None
    saved = any(fell(before.requests(access), after.requests(access)) for access in ("ld", "st"))
    return sentences(
        IDEA,
        f"In {where(new)}, {listed(filter(None, counts))}.",
        not saved and "So the compiler found no access worth removing.",
        outcome(pair),
        other_gain(pair, "`__restrict__`", by=4),
        occupancy_shift(before, after) if gain_or_loss(old, new) else None,
    )


TECHNIQUE = Technique(
    "restrict", (GLOBAL_LOADS, INSTRUCTIONS, REGISTERS), paragraph, build_rule=rule, may_keep_kernels=True
)
