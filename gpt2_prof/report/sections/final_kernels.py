"""The final report's section that sets the final kernels against the baseline."""

from pathlib import PurePosixPath

from gpt2_prof.analysis.changes import DRIFT
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE, final_variant
from gpt2_prof.core import BASELINE, MODEL, Speedup
from gpt2_prof.core.units import MISSING, duration, number, percent, times
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, pretty_shape, sentences
from gpt2_prof.diagnoses.speed.at_floor import AtFloor
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import GROUPS, MATMULS, OP_OF_PART, OTHER, PARTS, group_noun, label, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    Content,
    Paragraph,
    Table,
    present,
)
from gpt2_prof.report.charts.roofline import roofline_chart
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.variants_table import settings_of

DISCUSSED = 3  # groups of kernels
NOTABLE_IDLE = 0.05  # of a pass


def _end_to_end(narrator: Narrator, final: str) -> str:
    results, told, peers = narrator.results, [], []
    own = results.own_run(final)
    for shape in reversed(results.main_shapes):
        timing, pair = own.timings.get((final, shape)), results.compare(final, shape, BASELINE).timings
        if pair and (speedup := results.speedup(final, shape)):
            against = f"{duration(pair[1].ms)} against {duration(pair[0].ms)}"
            told.append(f"{against}{at(shape)} ({faster_or_slower(speedup)})")
        if timing and (peer := own.fastest_peer(shape, like=own.profiles.get((final, shape)))):
            theirs = own.peers[peer]
            speed = faster_or_slower(Speedup.of(timing, theirs))
            peers.append(f"{duration(theirs.ms)}{at(shape)} ({settings_of(peer.peer, peer.mode)}; {speed})")
    title = narrator.credit(final)
    return sentences(
        f"The final kernels are those of {final}{title and f': {title}'}.",
        results.adds_cache(final) and "Its cache is off in a forward pass.",
        bool(told) and f"End to end, a pass takes {listed(told)}.",
        bool(peers) and f"PyTorch takes {listed(peers)}.",
    )


def _supplier(results: Results, part: PartProfile) -> str:
    """Return the overlay whose folder has the part's header."""
    op = OP_OF_PART.get(part.name)
    header = PARTS[part.name].header or (op.header if op else "")
    record = results.manifest.record(part.variant)
    if op and op.name in record.uncallable_ops and header not in record.changed:
        header = MODEL  # which has dropped the op, and brings kernels of its own
    if header not in record.files:
        return MISSING
    folder = PurePosixPath(record.origins.get(header, "")).parts[:1]
    return "".join(folder).removeprefix("kernels_") if header in record.changed else BASELINE


def _gain(results: Results, old: PartProfile, new: PartProfile) -> str:
    """Return a part's speedup, or `same` for the baseline's own kernel within the traces' noise."""
    kept = _supplier(results, new) == BASELINE and old.signature == new.signature
    edited = MODEL in results.manifest.record(new.variant).changed
    drift = TRACE_NOISE if edited else DRIFT
    return "same" if kept and 1 / drift < old.ms / new.ms < drift else times(old.ms / new.ms)


def _table(narrator: Narrator, pairs: list[tuple[Profile | None, Profile]]) -> Table:
    results, (base, large), rows = narrator.results, pairs[-1], []
    for part in large.by_cost:
        if part.name == OTHER and part.ms < 0.005 * large.ms:
            continue
        gains = []
        for before, after in reversed(pairs):
            new = after.parts.get(part.name)
            old = before.counterpart(new) if before and new else None
            gains.append(_gain(results, old, new) if old and new else MISSING)
        old, limiter = base.counterpart(part) if base else None, limiter_of(part, results)
        rows.append(
            [
                label(part.name),
                _supplier(results, part),
                number(old.ms) if old else MISSING,
                number(part.ms),
                *gains,
                times(part.ms / part.floor_ms) if part.floor_ms else MISSING,
                limiter.label if limiter else MISSING,
            ]
        )
    totals = [times(before.ms / after.ms) if before else MISSING for before, after in reversed(pairs)]
    rows.append(["all", "", number(base.ms) if base else MISSING, number(large.ms), *totals, "", ""])
    shapes = [pretty_shape(after.shape) for _, after in reversed(pairs)]
    header = ["Kernel", "From", "Before", "Now", *shapes, "Over floor", "Limiter now"]
    caption = sentences(
        f"GPU time per pass ({large.clock}) in the baseline and the final kernels, costliest first.",
        bool(base and large.parts.keys() - {OTHER, *base.parts})
        and "A fused kernel is set against the sum of those that it replaces.",
    )
    spanners = [("", 2), (f"ms{at(large.shape)}", 2), ("Speedup", len(pairs)), (at(large.shape).strip(), 2)]
    return Table(
        "final-kernels", caption, header, rows, f"llrr{'r' * len(pairs)}rl", spanners, [len(rows) - 1]
    )


def _headroom(profile: Profile) -> str | None:
    if not profile.has_floors:
        return None
    floor = sum(part.floor_ms or 0 for part in profile.parts.values())
    return (
        f"The floors{at(profile.shape)} add up to {duration(floor)}, and the final kernels take "
        f"{times(profile.ms / floor)} that @{{final-kernels}}."
    )


def _limit(narrator: Narrator, profile: Profile, group: Group) -> Paragraph | None:
    part = profile.costliest(GROUPS[group])
    if not part or not (cause := limiter_of(part, narrator.results)):
        return None
    above = (
        f", of which {duration(profile.above_floor_ms(group))} lie above the floor"
        if profile.has_floors
        else ""
    )
    subject = "It" if len(profile.among(GROUPS[group])) == 1 else f"The costliest, {noun(part.name)},"
    alone = " without its helper kernels," if part.ms > 1.02 * part.kernel_ms else ""
    reach = f" reaches {percent(part.of_floor)} of its floor's speed{alone} and" if part.of_floor else ""
    limit = cause.predicate("held back")
    if narrator.is_a_finding(cause):
        limit = f"is held back by {cause.name} (section {FINDINGS_SECTION})"
    elif isinstance(cause, AtFloor):
        reach, limit = "", cause.predicate("bound")
    text = sentences(
        f"{duration(profile.groups[group])}, or {percent(profile.share_of(group))} of the GPU time{above}.",
        f"{subject}{reach} {limit}.",
        narrator.mechanism(cause),
        narrator.account(cause),
    )
    return Paragraph(text, f"{capital(group_noun(group))}.")


def _idle(profiles: list[Profile]) -> str:
    waiting = [profile for profile in reversed(profiles) if profile.idle_ms > NOTABLE_IDLE * profile.pass_ms]
    if not waiting:
        return ""
    shares = listed(
        f"{duration(p.idle_ms)}{at(p.shape)} ({percent(p.idle_ms / p.pass_ms)} of the pass)" for p in waiting
    )
    calls = listed(f"`{name}`" for name in waiting[0].main_host_calls)
    return sentences(
        f"The GPU is idle for {shares}, which no faster kernel would shorten.",
        calls and f"Most of that surrounds the {calls} calls.",
    )


def _key_parts(base: Profile | None, final: Profile, large: Profile) -> list[PartProfile]:
    matmul = large.costliest(MATMULS)
    names = [*([matmul.name] if matmul else []), "attention" if "attention" in large.parts else "qk"]
    return [part for profile in filter(None, (base, final)) for part in profile.among(names)]


def final_kernels(narrator: Narrator) -> Content:
    results, final = narrator.results, final_variant(narrator.results)
    if final is None or final == BASELINE:
        text = "No variant without faults is faster than the baseline, so there is nothing to set against it."
        return [Paragraph(text if final else "No variant without faults was measured.")]
    profiles = results.main_profiles(final)
    if not profiles:
        untraced = narrator.missing("nsys", "the pass can't be compared op by op")
        return [Paragraph(sentences(_end_to_end(narrator, final), untraced))]

    def baseline_for(profile: Profile) -> Profile | None:
        pair = results.compare(final, profile.shape, BASELINE).profiles
        return pair[0] if pair and pair[0].right else None

    pairs, large = [(baseline_for(profile), profile) for profile in profiles], profiles[-1]
    groups = sorted(large.groups, key=large.above_floor_ms, reverse=True)[:DISCUSSED]
    limits = present(*(_limit(narrator, large, group) for group in groups))
    uncounted = not any(part.counters for part in large.parts.values())
    order = "Tuning can win only the time above a floor, so the kernels with the most of it come first."
    plotted = [_key_parts(*pair, large) for pair in pairs]
    caption = sentences(
        "Roofline (ncu, cold caches).",
        len({part.variant for parts in plotted for part in parts}) > 1
        and "Arrows lead from the baseline's kernels to the final ones.",
    )
    chart = roofline_chart(plotted, results.ceilings, narrator.palette, caption)
    return [
        Paragraph(sentences(_end_to_end(narrator, final), _headroom(large))),
        _table(narrator, pairs),
        Paragraph(
            sentences(
                bool(limits) and large.has_floors and order,
                uncounted and narrator.missing("ncu", "what limits each kernel is mostly unknown"),
            ),
            "What limits each now.",
        ),
        *limits,
        Paragraph(_idle(profiles), "Between the kernels."),
        None if uncounted else chart,
    ]
