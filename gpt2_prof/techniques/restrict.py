"""`__restrict__`: the promise that a kernel's pointers don't overlap."""

from collections.abc import Sequence

from gpt2_prof.analysis.like_kernels import LikeKernels
from gpt2_prof.core.metrics import GLOBAL_LOADS, INSTRUCTIONS, REGISTERS
from gpt2_prof.core.units import large_count
from gpt2_prof.core.words import first_few, listed, sentences
from gpt2_prof.diagnoses.time_lost import NOTABLE
from gpt2_prof.ops import noun
from gpt2_prof.source.queries import RESTRICT
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, occupancy_shift, other_gain, outcome, sped_up
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import CountedPair, Evidence, Judgement, Technique, with_counters
from gpt2_prof.toolchain.ptx import Kernel

PROMISE = "The keyword lets the compiler reuse and reorder loads across stores"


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


def _gain_or_loss(pair: CountedPair) -> float:
    old, new = pair.old, pair.new
    return abs(old.ms - new.ms) if sped_up(old, new) or sped_up(new, old) else 0


def _pair(evidence: Evidence) -> CountedPair | None:
    """Return the part whose time moves most, or the costliest if none moves enough to matter."""
    pairs = evidence.counted_pairs
    least = NOTABLE * sum(pair.new.ms for pair in pairs)
    return max(pairs, key=lambda pair: max(least, _gain_or_loss(pair)), default=None)


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := _pair(evidence)):
        return None
    _, before, new, after = pair
    counts = {
        what: (before.requests(access), after.requests(access))
        for what, access in (("loads", "ld"), ("stores", "st"))
    }
    if None in counts["loads"]:
        return None
    saved = listed(
        f"global {what} fall from {large_count(was)} to {large_count(now)}"
        for what, (was, now) in counts.items()
        if was and now and fell(was, now)
    )
    same = f"the {large_count(counts['loads'][1] or 0)} global loads all remain"
    return sentences(
        f"In {noun(new.name)}, {saved}." if saved else f"{PROMISE}, but in {noun(new.name)} {same}.",
        outcome(pair),
        other_gain(pair, "`__restrict__`", by=4),
        occupancy_shift(before, after) if _gain_or_loss(pair) else None,
    )


def on_like_kernels(_: Evidence, likes: Sequence[LikeKernels]) -> str | None:
    pairs = with_counters((old.part, new.part) for like in likes for old, new in like.by_shape)
    if not pairs or any(pair.before.requests() is None for pair in pairs):
        return None
    fewer = (f"`{p.new.main.kernel}`" for p in pairs if fell(p.before.requests(), p.after.requests()))
    if names := listed(dict.fromkeys(fewer)):
        return f"{PROMISE}, and ncu counts fewer global loads in {names}."
    gains = any(fell(pair.old.kernel_ms, pair.new.kernel_ms, 1.1) for pair in pairs)
    order = ", so the gain probably comes from their order" if gains else ""
    return f"{PROMISE}. ncu counts no fewer global loads in any of these kernels{order}."


TECHNIQUE = Technique(
    "restrict",
    (GLOBAL_LOADS, INSTRUCTIONS, REGISTERS),
    paragraph,
    build_rule=rule,
    may_keep_kernels=True,
    pair=_pair,
    has_marking=lambda code, kernel: bool(code.restricted_names(kernel)),
    on_like_kernels=on_like_kernels,
    rows=(readings.LOAD_REQUESTS, readings.INSTRUCTIONS),
)
