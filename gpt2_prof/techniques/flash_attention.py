"""Flash attention: one tiled kernel with an online softmax, which never stores the T x T scores."""

from gpt2_prof.analysis.limits import SECTOR_BYTES
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import FLOAT, ModelConfig
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES, ratio
from gpt2_prof.core.units import duration, size, times
from gpt2_prof.core.words import at, counted, first_few, listed, named, sentences
from gpt2_prof.ops import attention, short_label, softmax
from gpt2_prof.techniques.effects import fell, shifted, time_and_limit
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import Evidence, Judgement, Technique, clauses, in_changed_kernels
from gpt2_prof.toolchain.indexing import uses_shared_memory
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import Flow, traits

IDEA = (
    "Flash attention walks over the keys a tile at a time, with a running maximum and sum for each query, so "
    "that the T × T scores need never be stored."
)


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
    if not (new.shape and new.counters and (sectors := new.counters.sectors("st"))):
        return None
    stored, output = SECTOR_BYTES * sectors, FLOAT * new.shape.tokens * model.channels
    scores = FLOAT * softmax.visible_scores(new.shape, model)
    sizes = f"the output is {size(output)} and the scores' causal half would be {size(scores)}"
    proven = output <= stored < output + scores
    verdict = "the scores stay on the chip" if proven else "they don't show where the scores go"
    return f"A call's stores touch {size(stored)}, where {sizes}, so {verdict}."


def _floor(old: PartProfile, new: PartProfile) -> str | None:
    if not (new.floor_ms and (reach := ratio(new.floor_ms, new.ms))):
        return None
    apart = (
        f", against {duration(old.floor_ms)} for the separate steps" if old.pieces and old.floor_ms else ""
    )
    return f"Its floor is {duration(new.floor_ms)}{apart}, and it takes {times(1 / reach)} its own floor."


def paragraph(evidence: Evidence) -> str | None:
    change = evidence.changes[-1]
    if "softmax" in change.after.parts:
        return f"{IDEA} But the trace{at(change.shape)} still has a softmax kernel between two products."
    if not (pair := next((pair for pair in change.edited_pairs if pair[1].name == "attention"), None)):
        return None
    old, new = pair
    steps = listed(short_label(part.name) for part, _ in old.pieces) or "attention"
    traffic = None
    if old.counters and new.counters:
        traffic = clauses(
            shifted("a call's DRAM traffic", old.counters.dram_bytes, new.counters.dram_bytes, size)
        )
        if traffic and old.pieces and fell(old.counters.dram_bytes, new.counters.dram_bytes):
            traffic += " ncu empties L2 before each kernel, so in a pass the separate steps may move less."
    return sentences(
        IDEA,
        f"It has {counted(new.launches, 'launch', 'launches')} a pass{at(new.shape)} in place of "
        f"{old.launches:,.0f} for {named(old.variant)}'s {steps}, and takes "
        f"{time_and_limit(old.ms, new.ms, old.counters, new.counters)}.",
        traffic,
        _scores_stored(new, evidence.results.manifest.settings.model),
        _floor(old, new),
    )


TECHNIQUE = Technique("flash-attention", (DRAM_READS, DRAM_WRITES), paragraph, build_rule=rule)
