"""Matrix products through cuBLAS."""

from gpt2_prof.analysis.changes import Change, distinct_parts
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.core import BASELINE
from gpt2_prof.core.metrics import TENSOR_PIPE
from gpt2_prof.core.units import flop_rate, percent, times
from gpt2_prof.core.words import at, counted, listed, named, sentences
from gpt2_prof.ops import MATMULS, noun
from gpt2_prof.techniques.technique import Answer, Evidence, Technique
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.workspace.assignment import CUBLAS


def rule(_: Kernel) -> tuple[Answer, str]:
    return "no", "computes the product without cuBLAS"


def _own_against_library(evidence: Evidence, change: Change) -> str | None:
    """Where a hand-written matmul wins most, if its grid shows why."""
    sms = evidence.results.sm_count or 0
    pairs = [
        (part, own)
        for part in change.after.among(MATMULS)
        for own in distinct_parts(evidence.results.own_run(part.variant), part.name, change.shape)
        if part.blocks and 1.3 * part.blocks < min(own.blocks or 0, sms) and own.ms < 0.9 * part.ms
    ]
    if not pairs:
        return None
    part, own = max(pairs, key=lambda pair: pair[0].ms - pair[1].ms)
    return (
        f"For {noun(part.name)}{at(part.shape)} the library launches {counted(part.blocks or 0, 'block')} "
        f"where {named(own.variant)} launches {own.blocks:,.0f}, and takes {times(part.ms / own.ms)} as "
        "long."
    )


def paragraph(evidence: Evidence) -> str | None:
    large = evidence.changes[-1].after
    main = large.costliest(name for name in MATMULS if name in evidence.changes[-1].touched)
    if not main or evidence.results.manifest.record(large.variant).state("rules") == "failed":
        return None  # the library may not be what runs
    matmuls = [part for change in evidence.changes for part in change.after.among(MATMULS)]
    kernels = {part.main.kernel_full for part in matmuls}
    choice = (
        f"The library picks a main kernel for each problem: {len(kernels)} different ones for the "
        f"{len(matmuls)} matmul shapes here."
        if len(kernels) > 1 and large.clock == "nsys"
        else f"The matmuls now run in {kernel_of(main)}."
    )
    pipe = None
    if main.counters and (busy := main.counters.tensor_busy) is not None:
        rate = f" and delivers {flop_rate(main.flops_per_s)}" if main.flops_per_s else ""
        why = (
            "no tensor core of this GPU takes FP32 inputs"
            if evidence.results.manifest.lacks_tf32
            else "cuBLAS does unless it is asked for TF32"
        )
        pipe = (
            f"Its choice for {noun(main.name)}{at(main.shape)} keeps the tensor pipe "
            f"{percent(busy)} busy{rate}."
            if main.tensor
            else f"Its choice for {noun(main.name)}{at(main.shape)} computes in plain FP32, as "
            f"{why}{',' if rate else ''}{rate}."
        )
    times_of_rivals: dict[str, list[str]] = {}
    for change in (change for change in evidence.changes if change.right):
        profiles = evidence.results.profiles_beside(change.after.variant, change.shape)
        own = [p for p in profiles if p.variant != BASELINE and p.variant not in evidence.using(CUBLAS)]
        own = [p for p in own if 0 < p.ms_of(MATMULS) < 0.5 * change.before.ms_of(MATMULS)]
        if rival := min(own, key=lambda profile: profile.ms_of(MATMULS), default=None):
            share = rival.ms_of(MATMULS) / change.after.ms_of(MATMULS)
            times_of_rivals.setdefault(rival.variant, []).append(f"{share:.2f}× as long{at(change.shape)}")
    rivals = listed(f"{variant}'s take {listed(shares)}" for variant, shares in times_of_rivals.items())
    measure = f"Its matmuls are the yardstick for hand-written ones: {rivals}." if rivals else None
    return sentences(choice, pipe, measure, _own_against_library(evidence, evidence.changes[0]))


TECHNIQUE = Technique(CUBLAS, (TENSOR_PIPE,), paragraph, rule, lambda reach: reach.cublas_products)
