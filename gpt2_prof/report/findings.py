"""Each finding in words: a title, and the paragraph that explains it."""

from functools import singledispatch
from typing import NamedTuple

from gpt2_prof.analysis.causes import Uncoalesced
from gpt2_prof.analysis.findings import between, within
from gpt2_prof.analysis.findings.finding import Finding
from gpt2_prof.core.units import bandwidth, duration, large_count, number, percent, size, times
from gpt2_prof.core.words import (
    at,
    capital,
    counted,
    listed,
    named,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.ops import GROUPS, group_noun, label, noun, short_label
from gpt2_prof.report.diagnoses import cause_and_evidence, cause_of, evidence_of


class Worded(NamedTuple):
    title: str
    text: str


# What each kind counts as at stake, where that is not the whole time of the kernels that it names.
STAKES: dict[type[Finding], str] = {
    between.HiddenGain: "the saving",
    between.RankingFlip: "the smaller of those gains",
    between.OccupancyParadox: "the difference",
    between.BeatsLibrary: "the difference",
    within.EqualWork: "the difference",
    within.UnderfilledGrid: "the empty SMs' share of all such matmuls",
    within.IdleGpu: "the idle time",
}


@singledispatch
def word_finding(finding: Finding) -> Worded:
    raise NotImplementedError(type(finding).__name__)


def _caveat(f: between.HiddenGain) -> str | None:
    if f.loan.measured:
        longer = f.loan.combined.idle_ms - f.loan.host.idle_ms
        waits = f"the GPU now waits {duration(longer)} longer for the host"
        return (
            f"The pass gains less than the kernels, as {waits}." if longer > 0.1 * f.loan.saved_ms else None
        )
    text = "This is arithmetic on two profiles, and a faster pass may have to wait longer for the host"
    if both := [f"`{name}`" for name in f.shared_files]:
        return f"{text}. To combine them, their two versions of {listed(both)} must be merged."
    return f"{text}."


@word_finding.register
def _hidden_gain(f: between.HiddenGain) -> Worded:
    loan, host, donor, shape = f.loan, f.loan.host.variant, f.loan.donor.variant, f.profile.shape
    verb = "" if loan.measured else "could gain up to "
    outcome = f"and in the stack that takes {host}" if loan.measured else f"which could take {host}"
    text = sentences(
        f"The share of {listed(map(group_noun, loan.groups))}{at(shape)} is "
        f"{percent(loan.ms_in(loan.base) / loan.base.ms)} in the baseline, but "
        f"{percent(loan.ms_in(loan.host) / loan.host.ms)} in {host}. The kernels of {donor} do that "
        f"work in {duration(loan.ms_in(loan.combined))} instead of {duration(loan.ms_in(loan.host))}, "
        f"{outcome} from {duration(loan.host.pass_ms)} to {duration(loan.combined.pass_ms)} a pass.",
        _caveat(f),
        *(
            f"The same step {'gains' if one.measured else 'could gain'} "
            f"{times(one.on_top)}{at(one.host.shape)}."
            for one in f.elsewhere
        ),
        loan.alone < 1.1 and "Judged against the baseline alone, this optimization would look negligible.",
    )
    alone = f"{donor} gains {times(loan.alone)} alone{at(shape)}"
    return Worded(f"{alone}, but {verb}{times(loan.on_top)} on top of {host}", text)


@word_finding.register
def _ranking_flip(f: between.RankingFlip) -> Worded:
    def told(lead: between.Lead) -> str:
        where = group_noun(lead.group) if lead.group else "the gaps between launches"
        gain = f"; in the trace it gains most in {where} ({duration(lead.gain_ms)})" if lead.gain_ms else ""
        faster = f"{named(lead.winner)} is {times(lead.ratio)} faster than {named(lead.loser)}"
        return f"At {pretty_shape(lead.shape)} {faster}{gain}."

    text = sentences(*map(told, f.leads), "A benchmark at one shape would mislead about the other.")
    return Worded(opening(f"{listed(map(named, f.variants))} change places by shape"), text)


@word_finding.register
def _occupancy(f: between.OccupancyParadox) -> Worded:
    full, sparse = map(percent, f.occupancy)
    text = sentences(
        f"For {noun(f.slow.name)}{at(f.slow.shape)}, {named(f.slow.variant)} keeps {full} of the warp slots "
        f"filled and {named(f.fast.variant)} only {sparse}, in the same precision.",
        f.registers
        and f"The faster one spends {f.registers[1]:.0f} registers a thread against {f.registers[0]:.0f}, "
        f"which leaves room for {counted(f.blocks_per_sm, 'block')} on an SM.",
        f.issue_busy
        and "Occupancy only buys the chance to hide latency: with all its warps the slower kernel issues an "
        f"instruction on {percent(f.issue_busy[0])} of cycles, and the faster on {percent(f.issue_busy[1])}.",
        f.l1_hits
        and f"The L1 hit rate misleads in the same way ({' against '.join(map(percent, f.l1_hits))}), since "
        "it leaves out the reuse in shared memory and registers.",
    )
    gain = times(f.slow.ms / f.fast.ms)
    return Worded(f"A matmul at {sparse} occupancy runs {gain} faster than one at {full}", text)


@word_finding.register
def _beats_library(f: between.BeatsLibrary) -> Worded:
    library, own = f.profile.variant, named(f.own.variant)
    theirs, ours = f.profile.groups[f.group], f.own.groups[f.group]
    parts = (part for profile in (f.profile, f.own) for part in profile.among(GROUPS[f.group]))
    aside = any(part.helpers or part.name == "layout" for part in parts)
    text = sentences(
        f"{capital(group_noun(f.group))} take {duration(ours)} in {own}{at(f.own.shape)}, and "
        f"{duration(theirs)} in {library}{', counting the kernels that only move data' * aside}.",
        f.uneven and f"The contest is uneven, since only {own} uses tensor cores here.",
        f"Of that gap, {duration(f.permutes_ms)} goes to permuting the heads, for which {library} runs "
        f"separate kernels and {own} none."
        if f.permutes_ms
        else f"The widest gap is in {noun(f.widest[0])} ({duration(f.widest[1])}).",
        f.launches
        and f"In all, {library} cuts the work into {f.launches[0]:.0f} launches a pass against "
        f"{f.launches[1]:.0f}, and each has to fill the GPU and drain again.",
    )
    return Worded(f"Hand-written {f.group} beat the cuBLAS route by {times(theirs / ours)}", text)


@word_finding.register
def _starved_tensor_cores(f: between.StarvedTensorCores) -> Worded:
    needed, matmul, attention = map(number, f.intensities)
    little = f"only {times(f.attention_gain)}" if f.attention_gain > 1.05 else "nothing"
    return Worded(
        f"Tensor cores gain {times(f.matmul_gain)} in the matmuls but {little} in attention",
        f"This compares {f.profile.variant} with {f.rival}'s FP32 kernels{at(f.profile.shape)}. Tensor cores "
        f"need {needed} FLOP for each byte of DRAM traffic to stay busy on this GPU. The fc matmul offers "
        f"{matmul}, but attention's products only {attention}, because every score is written to memory and "
        f"read back. At DRAM's ceiling, moving all their bytes takes {duration(f.floor_ms)} of their "
        f"{duration(f.stake_ms)}, and no faster arithmetic can shorten it.",
    )


@word_finding.register
def _equal_work(f: within.EqualWork) -> Worded:
    slow, fast, variant = f.slow, f.fast, named(f.profile.variant)
    cause, control = cause_and_evidence(f.fault), fast.counters and fast.counters.sectors_per_request()
    if isinstance(f.fault, Uncoalesced) and f.fault.access == "load" and control:
        cause = f"{cause_of(f.fault)}, at {number(f.fault.sectors)} sectors each against {number(control)}"
    return Worded(
        f"In {variant}, {short_label(slow.name)} takes {times(slow.ms / fast.ms)} as long as "
        f"{short_label(fast.name)} for the same work",
        f"In {variant}{at(slow.shape)}, {noun(slow.name)} takes {duration(slow.ms)} and {noun(fast.name)} "
        f"{duration(fast.ms)}, though both need the same FLOPs and bytes. Only the slower is limited by "
        f"{cause}.",
    )


@word_finding.register
def _underfilled_grid(f: within.UnderfilledGrid) -> Worded:
    part, variant = f.part, named(f.profile.variant)
    reach = f" and reaches {percent(part.of_floor)} of its floor's speed" if part.of_floor else ""
    barred = ", but belongs to the next milestone and is not proposed here" if f.split_k_barred else ""
    return Worded(
        f"In {variant}{at(part.shape)}, {noun(part.name)} leaves {f.grid.sms - f.grid.blocks:.0f} SMs empty",
        f"It launches {counted(f.grid.blocks, 'block')} on "
        f"{f.grid.sms} SMs{reach}. Fewer outputs for each block would fill the GPU at the cost of reuse; "
        f"splitting the inner dimension among blocks (split-K) would keep the reuse{barred}.",
    )


@word_finding.register
def _idle_gpu(f: within.IdleGpu) -> Worded:
    variant, shape, idle = named(f.profile.variant), f.profile.shape, percent(f.gaps.weight)
    text = sentences(
        f"In {variant}{at(shape)}, {evidence_of(f.gaps)} @{{layer}}.",
        f.baseline is not None
        and f"The baseline's {f.baseline.launches:,} launches leave it idle for only "
        f"{percent(f.baseline.weight)}: a gap costs about the same however fast the kernels beside it "
        f"are.",
    )
    return Worded(f"In {variant}, the GPU is idle for {idle} of a pass{at(shape)}", text)


@word_finding.register
def _free_tokens(f: within.FreeTokens) -> Worded:
    few, many, blocks = f.few, f.many, f.many.blocks or 0
    text = sentences(
        f"The baseline's {label(few.name)} takes {duration(few.ms)}{at(few.shape)} and {duration(many.ms)}"
        f"{at(many.shape)}. At the small shape {evidence_of(f.grid)}, so the added blocks find SMs with "
        "nothing to do.",
        blocks <= f.grid.sms
        and f"Even {blocks:.0f} blocks get an SM each, so both times are those of a single block.",
    )
    growth = f"{f.more_work:.3g}× the tokens in {times(many.ms / few.ms)} the time"
    return Worded(f"{capital(noun(few.name))} handles {growth}", text)


@word_finding.register
def _faster_than_dram(f: within.FasterThanDram) -> Worded:
    return Worded(
        f"{capital(noun(f.part))} runs faster than DRAM allows",
        f"In {named(f.profile.variant)}{at(f.profile.shape)} it moves {bandwidth(f.bytes_per_s)}, and DRAM's "
        f"ceiling is {bandwidth(f.ceiling)}. Its {size(f.bytes)} fit in the {f.l2_bytes / 2**20:g} MiB L2, "
        "so not all of them need to come from DRAM. ncu flushes the caches first, and can't see this.",
    )


@word_finding.register
def _costly_logits(f: within.CostlyLogits) -> Worded:
    return Worded(
        f"The last matmul costs as much as {number(f.layers, 2)} whole layers",
        f"The logits matmul runs once and takes {percent(f.stake_ms / f.profile.ms)} of "
        f"{named(f.profile.variant)}'s GPU time{at(f.profile.shape)}. Each token meets "
        f"{large_count(f.weights)} weights in it, and {large_count(f.layer_weights)} in all four matmuls of "
        f"a layer.",
    )
