"""Flash attention: one tiled kernel with an online softmax, which never stores the T x T scores."""

from gpt2_prof.analysis.counters import WASTEFUL
from gpt2_prof.analysis.limits import SECTOR_BYTES
from gpt2_prof.analysis.profile import SPLIT_ATTENTION, PartProfile
from gpt2_prof.core import FLOAT, ModelConfig
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES, ratio
from gpt2_prof.core.units import size, times
from gpt2_prof.core.words import at, counted, first_few, named, sentences
from gpt2_prof.ops import attention, short_label, softmax
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, outcome
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, in_changed_kernels
from gpt2_prof.toolchain.indexing import uses_shared_memory
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import Flow, traits


def _is_flash(_: Inspection, kernel: Kernel) -> Judgement:
    found = traits(kernel)
    if not (found.multiplies and found.exponentials):
        hidden = found.has_calls and found.exponentials
        return "unsure" if hidden else "no", "does not both multiply and take exponentials"
    if not uses_shared_memory(kernel):
        return "unsure", "fuses the products with the softmax, but stages no tile in shared memory"
    if not any(Flow(code).rescales() for code in kernel.functions):
        return "unsure", "fuses the products with the softmax, but no running maximum was recognised"
    return "yes", "multiplies shared tiles under an online softmax"


def rule(inspection: Inspection) -> Judgement:
    answer, why = in_changed_kernels(inspection, _is_flash)
    reach, op = inspection.build.program.ops["attention"], attention.OP
    if answer == "no":
        return answer, why
    if not any(traits(k).multiplies and traits(k).exponentials for k in reach.kernels):
        return "unsure", f"{why}, but {op.function} does not reach it"
    if stores := inspection.code.stores_to(op.function, list(op.types).index("att")):
        return "unsure", f"{why}, but line {stores[0].line} writes to `att`, which is meant for the scores"
    apart = [k.name for k in reach.kernels if traits(k).multiplies and not traits(k).exponentials]
    if others := sorted({*apart, *reach.cublas_products}):
        return "unsure", f"{why}, but some calls may go to {first_few(others)}"
    return answer, why


def _scores_stored(new: PartProfile, model: ModelConfig) -> str | None:
    """Say whether the scores stay on the chip, as they do if the stores are too few to hold them."""
    counters = new.alone.counters
    if not (new.shape and counters and (sectors := counters.sectors("st"))):
        return None
    stored, output = SECTOR_BYTES * sectors, FLOAT * new.shape.tokens * model.channels
    scores = FLOAT * softmax.visible_scores(new.shape, model)
    if output <= stored < output + scores:
        return (
            f"The {size(scores)} of unmasked scores stay on the chip: the kernel stores only {size(stored)}."
        )
    return f"In a call, the kernel's global stores touch {size(stored)}, for {size(output)} of output."


def _traffic_of_a_step(old: PartProfile, new: PartProfile) -> str | None:
    """Where the separate steps' DRAM traffic has no sum, set the kernel against the step that moves most."""
    steps = {p.name: p.counters.dram_bytes or 0 for p, _ in old.pieces if p.counters and p.name != "layout"}
    own = new.alone.counters and new.alone.counters.dram_bytes
    if not (own and steps and fell(steps[step := max(steps, key=steps.__getitem__)], own)):
        return None
    rival = f"{named(old.variant)}'s {short_label(step)}"
    return f"In a call it moves {size(own)} through DRAM, where {rival} alone moves {size(steps[step])}."


def paragraph(evidence: Evidence) -> str | None:
    change = evidence.changes[-1]
    if "softmax" in change.after.parts:
        return f"The trace{at(change.shape)} still has a softmax kernel between two products."
    if not (new := change.after.parts.get("attention")):
        return None
    scores = _scores_stored(new, evidence.results.manifest.settings.model)
    if not (pair := evidence.nearest_pair(["attention"])):
        return scores
    old, savings = pair.old, []
    if fell(old.launches, new.launches):
        savings.append(
            f"{counted(new.launches, 'launch', 'launches')} a pass in place of {old.launches:,.0f}"
        )
    # ncu empties L2 before each kernel, so in a pass the separate steps may move less.
    if (less := ratio(pair.before.dram_bytes, pair.after.dram_bytes)) and fell(less, 1):
        savings.append(f"{times(less)} less DRAM traffic{' with a cold L2' if old.pieces else ''}")
    is_basis = old.variant == change.before.variant
    fewer = ratio(pair.before.instructions, pair.after.instructions) or 0
    is_level = savings and 1 < fewer < WASTEFUL and not fell(old.ms, new.ms, WASTEFUL)
    but = f", but its instructions fall by only {times(fewer)}" if is_level else ""
    return sentences(
        scores,
        None if less else _traffic_of_a_step(old, new),
        bool(savings) and f"Attention takes {', and '.join(savings)}{but}{evidence.table}.",
        outcome(pair) if is_basis and not new.wrong else None,
    )


TECHNIQUE = Technique(
    "flash-attention",
    (DRAM_READS, DRAM_WRITES),
    paragraph,
    build_rule=rule,
    parts=lambda _: ("attention", *SPLIT_ATTENTION),
    pair=lambda evidence: evidence.nearest_pair(["attention"]),
    rows=(readings.DRAM_READS, readings.DRAM_WRITES, readings.INSTRUCTIONS),
)
