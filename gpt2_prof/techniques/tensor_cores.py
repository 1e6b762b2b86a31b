"""Matrix products on tensor cores."""

from collections.abc import Iterable

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.metrics import INSTRUCTIONS, TENSOR_PIPE, ratio
from gpt2_prof.core.units import duration, flop_rate, percent, scientific, times
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.techniques.technique import Answer, Evidence, Technique, moved
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

HOPPER_PATH = (
    "This is the kernel's Hopper path, with `wgmma`, fed by TMA copies that the sector counters "
    "don't see. On the course's A40, or on inputs that are not 16-byte aligned, as in the course's "
    "packed layout, the same variant uses `mma.sync` instead."
)


def rule(kernel: Kernel) -> tuple[Answer, str]:
    if formats := sorted(traits(kernel).tensor_formats):
        return "yes", f"has {'/'.join(formats)} tensor instructions"
    return "no", "has no tensor instruction"


def idle_tensor_cores(parts: Iterable[PartProfile]) -> list[PartProfile]:
    """Return the matrix products in which ncu saw no use of the tensor cores."""
    measured = (p for p in parts if p.counters and p.counters.uses_tensor_cores is not None)
    return [part for part in measured if part.name in PRODUCTS and not part.tensor]


def _against_fp32(evidence: Evidence, new: PartProfile) -> str | None:
    ceilings = evidence.results.ceilings
    parts = distinct_parts(evidence.results.own_run(new.variant), new.name, new.shape)
    plain = [part for part in parts if part.arithmetic is Arithmetic.FP32 and part.variant != BASELINE]
    if not (plain and ceilings and new.arithmetic and (rate := ceilings.math(new.arithmetic))):
        return None
    rival = min(plain, key=lambda part: part.kernel_ms)
    gain, fp32 = rival.kernel_ms / new.kernel_ms, f"{rival.variant}'s FP32 kernel"
    if gain < 1.05:
        verdict = f"{times(1 / gain)} slower than" if gain < 0.95 else "about as fast as"
        both = f"{duration(new.kernel_ms)} against {duration(rival.kernel_ms)}"
        return f"Yet it is {verdict} {fp32}, at {both}."
    saved = rival.counters and new.counters and ratio(rival.counters.instructions, new.counters.instructions)
    fewer = f" with {times(saved)} fewer instructions" if saved and saved > 1.1 else ""
    return (
        f"A fairer test of the tensor cores than the baseline is {fp32}: against it this one is "
        f"{times(gain)} faster{fewer}, where the two ceilings are {times(rate / ceilings.fp32)} "
        "apart."
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := evidence.main_pair(PRODUCTS)) or pair.after.tensor_busy is None:
        return None
    old, before, new, after = pair
    idle = idle_tensor_cores(evidence.changes[-1].after.parts.values())
    unused = f"The tensor cores are idle in {listed(noun(part.name) for part in idle)}." if idle else None
    if not new.tensor:
        return unused
    rate = new.flops_per_s and f", and the kernel delivers {flop_rate(new.flops_per_s)} in {new.arithmetic}"
    errors = [evidence.results.logits_rmse(part.variant) for part in (old, new)]
    price = None
    if errors[0] and errors[1] and errors[1] > 3 * errors[0]:
        # The table's worst error would be that of the bug.
        right = all(check.passed and not check.excused for check in evidence.results.checks[new.variant])
        price = (
            f"The price is precision: the logits' RMSE grows from {scientific(errors[0])} to "
            f"{scientific(errors[1])} {'@{accuracy}' if right else 'at the shapes where they are right'}."
        )
    activity = moved("the tensor pipe's activity", before.tensor_busy, after.tensor_busy, percent)
    return sentences(
        "One tensor instruction multiplies whole tiles, in place of hundreds of scalar multiply-adds.",
        f"In {noun(new.name)}{at(new.shape)}, {activity}{rate or ''}." if activity else None,
        evidence.own_kernels and "wgmma" in after.kernel and HOPPER_PATH,
        _against_fp32(evidence, new),
        unused,
        price,
    )


TECHNIQUE = Technique("tensor-cores", (TENSOR_PIPE, INSTRUCTIONS), paragraph, rule)
