"""Matrix products on tensor cores."""

from collections.abc import Iterable

from gpt2_prof.analysis.changes import distinct_parts
from gpt2_prof.analysis.counters import Unit
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.metrics import INSTRUCTIONS, TENSOR_PIPE, ratio
from gpt2_prof.core.units import flop_rate, percent, scientific, times
from gpt2_prof.core.words import capital, listed, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import pipe_remark, starved_by
from gpt2_prof.techniques.technique import Answer, CountedPair, Evidence, HeadingRemark, Technique
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.traits import traits

HOPPER_PATH = (
    "That is its Hopper path, with `wgmma` and TMA copies; on the course's A40, or on buffers that are not "
    "16-byte aligned, it uses `mma.sync`."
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
    gain, fp32 = rival.kernel_ms / new.kernel_ms, f"{rival.variant}'s in FP32"
    higher = times(rate / ceilings.fp32)
    if gain < 1.05:
        return (
            f"Yet the kernel is {f'{times(1 / gain)} slower than' if gain < 0.95 else 'level with'} {fp32}."
        )
    return f"The kernel is {times(gain)} faster than {fp32}, with a ceiling {higher} as high."


def _precision(evidence: Evidence, pair: CountedPair) -> str | None:
    was, now = (evidence.results.logits_rmse(part.variant) for part in (pair.old, pair.new))
    if not (was and now and now > 3 * was):
        return None
    right = all(check.passed and not check.excused for check in evidence.results.checks[pair.new.variant])
    where = "" if right else " at the shapes that verify"
    return (
        f"The price is precision: the logits' RMSE grows from {scientific(was)} to {scientific(now)}{where}."
    )


def paragraph(evidence: Evidence) -> str | None:
    if not (pair := evidence.main_pair(PRODUCTS)) or pair.after.tensor_busy is None:
        return None
    old, before, new, after = pair
    idle = idle_tensor_cores(evidence.changes[-1].after.parts.values())
    unused = f"The tensor cores are idle in {listed(noun(part.name) for part in idle)}." if idle else None
    if not new.tensor:
        return unused
    busy = percent(pair.after.tensor_busy)
    instead = starved_by(after, after.tensor_busy)
    is_unstaged = instead and after.shared_bytes == 0 and after.busiest is Unit.L1
    opening = "With no tile in shared memory to reuse, the" if is_unstaged else "The"
    fewer = ratio(before.instructions, after.instructions) or 0
    saves = f"needs {times(fewer)} fewer instructions and " if fewer > 1.1 and not old.tensor else ""
    rate = f"delivers {flop_rate(new.flops_per_s)} in {new.arithmetic}" if new.flops_per_s else "runs"
    return sentences(
        f"{capital(noun(new.name))} {saves}{rate}.",
        f"{opening} tensor pipe is {busy} busy{instead}{evidence.table}.",
        evidence.own_kernels and "wgmma" in after.kernel and HOPPER_PATH,
        None if old.in_library else _against_fp32(evidence, new),
        unused,
        _precision(evidence, pair),
    )


def remark(pair: CountedPair) -> HeadingRemark | None:
    return pipe_remark("the tensor cores are", pair.after.tensor_busy) if pair.new.tensor else None


TECHNIQUE = Technique(
    "tensor-cores",
    (TENSOR_PIPE, INSTRUCTIONS),
    paragraph,
    rule,
    parts=lambda _: PRODUCTS,
    pair=lambda evidence: evidence.nearest_pair(PRODUCTS),
    rows=(readings.TENSOR_PIPE, readings.INSTRUCTIONS, readings.LOAD_REQUESTS, readings.L1_THROUGHPUT),
    remark=remark,
)
