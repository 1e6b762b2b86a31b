"""Matrix products through cuBLAS."""

from gpt2_prof.core.metrics import TENSOR_PIPE, ratio
from gpt2_prof.core.units import flop_rate, percent, times
from gpt2_prof.core.words import listed
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.ops import MATMULS, PRODUCTS, noun, short_label
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import pipe_remark, sped_up
from gpt2_prof.techniques.reasons import MOST_REASONS, reasons
from gpt2_prof.techniques.technique import Answer, CountedPair, Evidence, HeadingRemark, Technique
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.workspace.assignment import CUBLAS


def rule(_: Kernel) -> tuple[Answer, str]:
    return "no", "computes the product without cuBLAS"


def paragraph(evidence: Evidence) -> str | None:
    change = evidence.changes[-1]
    pair = evidence.nearest_pair(PRODUCTS)
    main = pair.new if pair else change.after.costliest(name for name in PRODUCTS if name in change.touched)
    if not main or evidence.results.manifest.record(main.variant).state("rules") == "failed":
        return None  # the library may not be what runs
    is_basis = pair and pair.old.variant == change.before.variant
    is_gain = pair and not is_basis and sped_up(pair.old, pair.new)
    if pair and is_gain and (found := list(reasons(pair.alone, evidence.results.sm_count))[:MOST_REASONS]):
        *first, last = (reason.clause for reason in found)
        why = ", ".join([*first, f"and {last}" if first else last]) + evidence.table
        if any(name.startswith("splitKreduce") for name in main.by_kernel):
            return (
                f"cuBLAS splits the inner dimension of {short_label(main.name)}. In its main kernel, {why}."
            )
        return f"With cuBLAS in {noun(main.name)}, {why}."
    fewer = (ratio(pair.before.instructions, pair.after.instructions) if pair and is_basis else None) or 0
    facts = [f"needs {times(fewer)} fewer instructions"] if fewer > 1.1 else []
    if main.flops_per_s and not main.wrong and main.name in MATMULS:  # attention's FLOPs leave out the mask's
        kind = "plain FP32" if main.arithmetic is Arithmetic.FP32 else main.arithmetic
        facts.append(f"delivers {flop_rate(main.flops_per_s)}{f' in {kind}' if kind else ''}")
    if main.tensor and main.counters and main.counters.tensor_busy:
        facts.append(f"keeps the tensor pipe {percent(main.counters.tensor_busy)} busy")
    return f"cuBLAS's kernel for {noun(main.name)} {listed(facts)}." if facts else None


def remark(pair: CountedPair) -> HeadingRemark | None:
    if pair.new.arithmetic is Arithmetic.FP32:
        return HeadingRemark("it uses no tensor cores", is_as_promised=False)
    return pipe_remark("the tensor cores are", pair.after.tensor_busy) if pair.new.tensor else None


TECHNIQUE = Technique(
    CUBLAS,
    (TENSOR_PIPE,),
    paragraph,
    rule,
    lambda reach: reach.cublas_products,
    parts=lambda _: PRODUCTS,
    pair=lambda evidence: evidence.nearest_pair(PRODUCTS),
    rows=(readings.INSTRUCTIONS, readings.FP32_PIPE, readings.TENSOR_PIPE),
    remark=remark,
)
