"""A CUTLASS GEMM that adds the bias and applies GELU before it stores."""

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.metrics import DRAM_READS, DRAM_WRITES
from gpt2_prof.core.units import duration, size
from gpt2_prof.core.words import at, counted, first_few, sentences
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.cutlass import is_device_gemm
from gpt2_prof.techniques.effects import fell, from_to, shifted
from gpt2_prof.techniques.inspection import Inspection
from gpt2_prof.techniques.technique import (
    CountedPair,
    Evidence,
    Judgement,
    Technique,
    clauses,
    in_changed_kernels,
)
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits


def _activates(kernel: Kernel) -> bool:
    return traits(kernel).exponentials or any(opcode.startswith("tanh") for opcode in kernel.opcodes)


def _has_gelu(_: Inspection, kernel: Kernel) -> Judgement:
    if not is_device_gemm(kernel):
        return "no", "is not a CUTLASS GEMM"
    if not _activates(kernel):
        return "no", "is a CUTLASS GEMM without an activation"
    if "gelu" not in kernel.symbol.lower():
        return "unsure", "is a CUTLASS GEMM with an activation that is not named GELU"
    return "yes", "is a CUTLASS GEMM with GELU in its epilogue"


def rule(inspection: Inspection) -> Judgement:
    answer, why = in_changed_kernels(inspection, _has_gelu)
    program = inspection.build.program
    left = sorted(
        {k.name for k in program.ops["gelu"].kernels if k in program.forward.kernels and _activates(k)}
    )
    if answer == "yes" and left:
        return "unsure", f"{why}, but gpt2_forward can still launch {first_few(left)}"
    return answer, why


def _fused_pair(change: Change) -> tuple[list[PartProfile], PartProfile] | None:
    """The parts before, and the one that does their work now."""
    for old, new in change.edited_pairs:
        pieces = [part.share(calls) for part, calls in old.pieces]
        if any(part.name == "gelu" for part in pieces):
            return pieces, new
    fc = next((pair for pair in change.edited_pairs if pair[1].name == "fc"), None)
    return ([fc[0], change.before.parts["gelu"]], fc[1]) if fc else None


def paragraph(evidence: Evidence) -> str | None:
    change = evidence.changes[-1]
    if gelu := change.after.parts.get("gelu"):
        return (
            f"GELU still has {counted(gelu.launches, 'launch', 'launches')} of its own"
            f"{at(gelu.shape)}, with {duration(gelu.ms)} a pass."
        )
    if "gelu" not in change.before.parts or not (found := _fused_pair(change)):
        return None
    (pieces, new), gelu = found, change.before.parts["gelu"]
    old_ms = sum(part.ms for part in pieces)
    moved = [part.counters.dram_bytes if part.counters else None for part in pieces]
    was = None if None in moved else sum(filter(None, moved))
    return sentences(
        f"GELU's {counted(gelu.launches, 'launch', 'launches')} are gone, and with the fc matmul it goes "
        f"{from_to(old_ms, new.ms)}{at(new.shape)}.",
        fell(old_ms - gelu.ms, new.ms)
        and f"GELU took only {duration(gelu.ms)}, so the rest of that gain is the GEMM's.",
        clauses(
            shifted("a call's DRAM traffic", was, new.counters.dram_bytes if new.counters else None, size)
        ),
    )


def _pair(evidence: Evidence) -> CountedPair | None:
    fused = (p for p in evidence.counted_pairs if any(part.name == "gelu" for part, _ in p.old.pieces))
    return next(fused, None) or evidence.main_pair(["fc"])


TECHNIQUE = Technique(
    "fused-epilogue",
    (DRAM_READS, DRAM_WRITES),
    paragraph,
    build_rule=rule,
    pair=_pair,
    rows=(readings.DRAM_READS, readings.DRAM_WRITES, readings.TENSOR_PIPE),
)
