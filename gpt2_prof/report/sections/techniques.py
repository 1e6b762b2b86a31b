"""For each technique, the counters that show whether it did what it is meant to do."""

import math
from collections.abc import Callable, Sequence

from gpt2_prof.analysis.changes import Change, distinct_parts
from gpt2_prof.analysis.counters import Counters, ratio
from gpt2_prof.analysis.diagnosis import WASTEFUL, idle_tensor_cores
from gpt2_prof.analysis.profile import Part
from gpt2_prof.analysis.results import BASELINE
from gpt2_prof.analysis.words import (
    at,
    capital,
    counted,
    duration,
    flop_rate,
    large_count,
    listed,
    named,
    number,
    percent,
    scientific,
    sentences,
    size,
    times,
)
from gpt2_prof.analysis.work import MATMULS, PRODUCTS, noun
from gpt2_prof.core.model import Shape
from gpt2_prof.report.sections.narrator import Narrator, kernel_of

Measured = tuple[Part, Counters, Part, Counters]  # before, then after


def _main_pair(change: Change, names: Sequence[str] | None = None) -> Measured | None:
    pairs = [
        (old, old.counters, new, new.counters) for old, new in change.pairs if old.counters and new.counters
    ]
    among = (pair for pair in pairs if names is None or pair[0].name in names)
    return max(among, key=lambda pair: max(pair[0].ms, pair[2].ms), default=None)


def _moved(what: str, before: float | None, after: float | None, write: Callable[[float], str]) -> str | None:
    if before is None or after is None:
        return None
    if write(before) == write(after):
        return f"{what} stays at {write(after)}"
    return f"{what} {'falls' if after < before else 'rises'} from {write(before)} to {write(after)}"


def _clauses(*clauses: str | None) -> str | None:
    return f"{capital(text)}." if (text := listed(filter(None, clauses))) else None


def _per_multiply_add(part: Part, count: float | None) -> float | None:
    """A count of warp-wide events, for each multiply-add of one thread."""
    return 32 * count / (part.work.flops / 2) if count is not None and part.work else None


def tiling(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    if not (pair := _main_pair(changes[-1], PRODUCTS)):
        return None
    old, before, new, after = pair
    loads = None
    if (was := before.requests()) and (now := after.requests()):
        moved = (
            f"global load instructions fall by {times(was / now)}"
            if was > 2 * now
            else f"reuse has hardly grown: it issues {times(now / was)} the baseline's global loads"
        )
        loads = f"In {noun(new.name)}{at(new.shape)} {moved}."
    coalesced = None
    if after.sector_excess and after.sector_excess < 1.2 and (before.sector_excess or 0) > 1.5:
        coalesced = f"The loads that remain are coalesced ({times(after.sector_excess)} the ideal sectors)."
    instructions = [_per_multiply_add(part, c.instructions) for part, c in ((old, before), (new, after))]
    return sentences(
        "Tiling aims to make each loaded value feed many multiply-adds, by sharing it through shared memory "
        "and keeping a patch of outputs in registers.",
        loads,
        f"ncu counts no use of shared memory in {noun(new.name)}." if after.shared_wavefronts == 0 else None,
        coalesced,
        _clauses(
            _moved(
                "the count of instructions for each multiply-add", instructions[0], instructions[1], number
            ),
            _moved("use of the FP32 pipe", before.fma_busy, after.fma_busy, percent),
        ),
    )


def _against_fp32(narrator: Narrator, new: Part) -> str | None:
    ceilings = narrator.results.ceilings
    plain = [
        p
        for p in distinct_parts(narrator.results, new.name, new.shape)
        if not p.tensor and p.variant != BASELINE
    ]
    if not (plain and ceilings and ceilings.tf32):
        return None
    rival = min(plain, key=lambda part: ("cublas" in narrator.techniques(part.variant), part.ms))
    gain, fp32 = rival.ms / new.ms, f"{rival.variant}'s FP32 kernel"
    if gain < 1.05:
        verdict = f"{times(1 / gain)} slower than" if gain < 0.95 else "about as fast as"
        return f"Yet it is {verdict} {fp32}, which takes {duration(rival.ms)} against {duration(new.ms)}."
    fewer = ""
    saved = (
        ratio(rival.counters.instructions, new.counters.instructions)
        if rival.counters and new.counters
        else 0
    )
    if saved and saved > 1.1:
        fewer = f" with {times(saved)} fewer instructions"
    return (
        f"A fairer test of the tensor cores than the baseline is {fp32}: against it this one is "
        f"{times(gain)} faster{fewer}, where the two ceilings are {times(ceilings.tf32 / ceilings.fp32)} "
        "apart."
    )


def _hopper_path(narrator: Narrator, counters: Counters) -> str | None:
    if (narrator.recorded or narrator.results.manifest.bundled_kernels) and "wgmma" in counters.kernel:
        return (
            "This is the kernel's Hopper path, with `wgmma`, fed by TMA copies that the sector counters "
            "don't see; built for an A40, the same variant uses `mma.sync` instead."
        )
    return None


def tensor_cores(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    if not (pair := _main_pair(changes[-1], PRODUCTS)) or pair[3].tensor_busy is None:
        return None
    _, before, new, after = pair
    idle = idle_tensor_cores(changes[-1].after.parts.values())
    unused = f"The tensor cores are idle in {listed(noun(part.name) for part in idle)}." if idle else None
    if not new.tensor:
        return unused
    rate = f", and the kernel delivers {flop_rate(new.flops_per_s)}" if new.flops_per_s else ""
    errors = narrator.results.logits_rmse(BASELINE), narrator.results.logits_rmse(new.variant)
    price = None
    if errors[0] and errors[1] and errors[1] > 3 * errors[0]:
        price = (
            f"The price is precision: the logits' RMSE grows from {scientific(errors[0])} to "
            f"{scientific(errors[1])} @{{accuracy}}."
        )
    moved = _moved("the tensor pipe's activity", before.tensor_busy, after.tensor_busy, percent)
    return sentences(
        "One tensor instruction multiplies whole tiles, in place of hundreds of scalar multiply-adds.",
        f"In {noun(new.name)}{at(new.shape)}, {moved}{rate}." if moved else None,
        _hopper_path(narrator, after),
        _against_fp32(narrator, new),
        unused,
        price,
    )


def cublas(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    large = changes[-1].after
    main = large.costliest(name for name in MATMULS if name in changes[-1].touched)
    if not main or narrator.results.manifest.variant(large.variant).state("rules") == "failed":
        return None  # the library may not be what runs
    matmuls = [part for change in changes for part in change.after.among(MATMULS)]
    kernels = {part.kernel_full for part in matmuls}
    choice = (
        f"The library picks a kernel for each problem: {len(kernels)} different ones for the {len(matmuls)} "
        "matmul shapes here."
        if len(kernels) > 1 and large.clock == "nsys"
        else f"The matmuls now run in {kernel_of(main)}."
    )
    pipe = None
    if (c := main.counters) and c.tensor_busy is not None:
        rate = f" and delivers {flop_rate(main.flops_per_s)}" if main.flops_per_s else ""
        pipe = (
            f"Its choice for {noun(main.name)}{at(main.shape)} keeps the tensor pipe "
            f"{percent(c.tensor_busy)} busy{rate}."
            if main.tensor
            else f"The tensor cores stay idle in {noun(main.name)}: cuBLAS computes in plain FP32 unless "
            "asked for TF32."
        )
    yardstick: dict[str, list[str]] = {}
    for change in changes:
        profiles = narrator.results.profiles_at(change.shape)
        own = [
            p for p in profiles if p.variant != BASELINE and "cublas" not in narrator.techniques(p.variant)
        ]
        own = [p for p in own if 0 < p.ms_of(MATMULS) < 0.5 * change.before.ms_of(MATMULS)]
        if rival := min(own, key=lambda profile: profile.ms_of(MATMULS), default=None):
            share = rival.ms_of(MATMULS) / change.after.ms_of(MATMULS)
            yardstick.setdefault(rival.variant, []).append(f"{share:.2f}× as long{at(change.shape)}")
    rivals = listed(f"{variant}'s take {listed(shares)}" for variant, shares in yardstick.items())
    measure = f"Its matmuls are the yardstick for hand-written ones: {rivals}." if rivals else None
    return sentences(choice, pipe, measure, _own_against_library(narrator, changes[0]))


def _own_against_library(narrator: Narrator, change: Change) -> str | None:
    """Where a hand-written matmul wins most, if its grid shows why."""
    sms = narrator.results.sm_count
    pairs = [
        (part, own)
        for part in change.after.among(MATMULS)
        for own in distinct_parts(narrator.results, part.name, change.shape)
        if sms
        and part.blocks
        and own.blocks
        and 1.3 * part.blocks < min(own.blocks, sms)
        and own.ms < 0.9 * part.ms
    ]
    if not pairs:
        return None
    part, own = max(pairs, key=lambda pair: pair[0].ms - pair[1].ms)
    return (
        f"For {noun(part.name)}{at(part.shape)} the library launches {counted(part.blocks or 0, 'block')} "
        f"where {named(own.variant)} launches {own.blocks:,.0f}, and takes {times(part.ms / own.ms)} as "
        "long."
    )


def _threads_per_row(narrator: Narrator, part: Part) -> float | None:
    if not (part.shape and part.blocks and part.threads):
        return None
    heads = narrator.results.manifest.settings.model.heads if part.name == "softmax" else 1
    return round(part.blocks * part.threads / (Shape.parse(part.shape).tokens * heads), 1)


def reduction(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    told: list[str | None] = []
    for name in ("softmax", "layernorm"):
        if not (pair := _main_pair(changes[-1], [name])):
            continue
        old, before, new, after = pair
        was, now = _threads_per_row(narrator, old), _threads_per_row(narrator, new)
        if was and now and old.blocks and new.blocks:
            told.append(
                f"{capital(name)}{at(new.shape)} launches {now:.4g} "
                f"{'thread' if now == 1 else 'threads'} for each row where the baseline launches {was:.4g}, "
                f"and {counted(new.blocks, 'block')} against {old.blocks:,.0f}."
            )
        else:
            told.append(f"{capital(name)} now runs in {kernel_of(new)}.")
        occupancy = _moved("occupancy", before.occupancy, after.occupancy, percent)
        repaired = (after.sector_excess or math.inf) < WASTEFUL and (before.sector_excess or 0) > 2 * WASTEFUL
        if repaired and narrator.first_time("row-coalescing"):
            told.append(
                "Threads that share a row read neighbouring addresses, so the reduction also repairs the "
                "access pattern: "
                f"{_moved('the count of sectors', before.sector_excess, after.sector_excess, times)} the "
                "ideal."
            )
            occupancy = None

        traffic = None
        if before.dram_bytes and after.dram_bytes and before.dram_bytes > 1.3 * after.dram_bytes:
            traffic = _moved("a call's DRAM traffic", before.dram_bytes, after.dram_bytes, size)
        told.append(_clauses(occupancy, traffic))
    idea = (
        "A reduction shares a row among many threads, which then combine their partial results in a few "
        "steps."
    )
    return sentences(idea, *told) if told else None


def split_k(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    """Judged at the smallest shape, against the best variant that doesn't split."""
    results, after = narrator.results, changes[0].after
    others = [
        p
        for p in results.profiles_at(after.shape)
        if not {"split-k", "cublas"} & {*narrator.techniques(p.variant)}
    ]
    rival = min(
        (p for p in others if p.ms_of(MATMULS)), key=lambda profile: profile.ms_of(MATMULS), default=None
    )
    pairs = (
        [(rival.parts[new.name], new) for new in after.among(MATMULS) if new.name in rival.parts]
        if rival
        else []
    )
    if not (rival and pairs):
        return None
    idea = (
        "Split-K divides the inner dimension among several blocks, which buys more blocks at the cost of "
        "adding up their sums."
    )
    split = [(old, new) for old, new in pairs if (new.blocks or 0) > (old.blocks or math.inf)]
    if not split:
        return f"{idea} No matmul{at(after.shape)} has more blocks than in {named(rival.variant)}."
    old, new = max(split, key=lambda pair: abs(pair[0].ms - pair[1].ms))
    sms = f" for {results.sm_count} SMs" if results.sm_count else ""
    return (
        f"{idea} {capital(noun(new.name))}{at(new.shape)} launches "
        f"{counted(new.blocks or 0, 'block')}{sms} where {named(rival.variant)} launches "
        f"{old.blocks:,.0f}, and takes {duration(new.ms)} against {duration(old.ms)}, the additions "
        f"included. All matmuls together take {duration(after.ms_of(MATMULS))} against "
        f"{duration(rival.ms_of(MATMULS))}."
    )


def by_counters(narrator: Narrator, changes: Sequence[Change]) -> str | None:
    """For any other change: the three counters that moved most."""
    if not (pair := _main_pair(changes[-1])):
        return None
    _, before, new, after = pair
    readings: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        (
            "the count of sectors for each load",
            before.sectors_per_request(),
            after.sectors_per_request(),
            number,
        ),
        (
            "the count of warp instructions",
            before.instructions,
            after.instructions,
            large_count,
        ),
        ("L2 traffic", before.l2_bytes, after.l2_bytes, size),
        ("DRAM traffic", before.dram_bytes, after.dram_bytes, size),
        ("occupancy", before.occupancy, after.occupancy, percent),
        ("the grid", before.blocks, after.blocks, lambda n: counted(n, "block")),
    ]
    moves = {abs(math.log(b / a)): _moved(what, a, b, write) for what, a, b, write in readings if a and b}
    largest = [moves[move] for move in sorted(moves, reverse=True)[:3] if move > math.log(1.25)]
    if not moves:
        return None
    what = (
        listed(filter(None, largest))
        or "no count of accesses, instructions, traffic or warps moves by a quarter"
    )
    return f"In {noun(new.name)}{at(new.shape)}, {what}."


PROOFS = {
    "tiling": tiling,
    "tensor-cores": tensor_cores,
    "cublas": cublas,
    "reduction": reduction,
    "split-k": split_k,
}


def proof(narrator: Narrator, variant: str, changes: Sequence[Change], explained: bool) -> str | None:
    """`explained`: the reader has just been given this variant's telling counter."""
    techniques = narrator.techniques(variant)
    own = PROOFS.get(techniques[0]) if len(techniques) == 1 and "+" not in variant else None
    return (own(narrator, changes) if own else None) or (
        None if explained else by_counters(narrator, changes)
    )
