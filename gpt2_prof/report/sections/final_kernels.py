"""The final report's section that sets the final kernels against the baseline."""

from pathlib import PurePosixPath

from gpt2_prof.analysis.changes import DRIFT, LEAST_STEADY_MS
from gpt2_prof.analysis.design import design_of
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.loans import folder_profiles
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE, final_variant, main_path
from gpt2_prof.core import BASELINE, MODEL
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import MISSING, duration, number, percent, times
from gpt2_prof.core.words import at, capital, faster_or_slower, listed, sentences
from gpt2_prof.diagnoses.speed.plain_fp32_library import PlainFp32Library
from gpt2_prof.diagnoses.time_lost import NOTABLE, limiter_of, simple_faults
from gpt2_prof.ops import GROUPS, MATMULS, OP_OF_PART, OTHER, PARTS, group_noun, group_of, label, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    Content,
    Paragraph,
    Table,
    html_only,
)
from gpt2_prof.report.charts.end_to_end import end_to_end_chart
from gpt2_prof.report.charts.roofline import roofline_chart
from gpt2_prof.report.sections.kernel_limits import gains_by_not_printing, held_back, held_by_printing
from gpt2_prof.report.sections.narrator import Narrator

DISCUSSED = 2  # groups of kernels
OTHERS_DRAWN = 3  # folders, beside the baseline and the final variant
TINY = 0.002  # of the GPU time. So short a kernel shifts with its neighbours.
CLEAR_GAP = 0.2  # of a pass
NOTABLE_IDLE = 0.05  # of a pass


def _quiet_folders(results: Results, final: Profile) -> list[Profile]:
    """Return the other folders with a right, timed pass that does not print, the fastest first."""
    others = (p for p in folder_profiles(results, final) if p.variant != final.variant and p.right)
    timed = (p for p in others if p.timed_ms and not results.leaves_pass_alone(p.variant))
    quiet = (p for p in timed if not held_by_printing(results, p.parts.values()))
    return sorted(quiet, key=lambda profile: profile.pass_ms)


def _fair_reference(results: Results, final: str) -> str | None:
    """Set the final pass against the slowest sound one that does not print."""
    profile = results.profiles.get((final, results.shapes[-1]))
    sound = [p for p in _quiet_folders(results, profile) if results.competes(p.variant)] if profile else []
    if not (profile and sound and (gain := results.speedup(final, sound[-1].shape, sound[-1].variant))):
        return None
    speed = "no faster" if gain.verdict == "too close to call" else faster_or_slower(gain)
    saved, idle = sound[-1].pass_ms - profile.pass_ms, sound[-1].idle_ms - profile.idle_ms
    speed += ", mostly as the GPU idles less" if gain.verdict == "faster" and idle > saved / 2 else ""
    return (
        f"A fairer reference is {sound[-1].variant}, the slowest folder without faults that does not print: "
        f"against its {duration(sound[-1].pass_ms)}{at(sound[-1].shape)}, the final pass is {speed}."
    )


def _designs(results: Results, profile: Profile) -> str | None:
    """Say in a clause each what the matmuls and attention are."""

    def arithmetic(part: PartProfile) -> str:
        return f" in {part.arithmetic}{' on tensor cores' * part.tensor}" if part.arithmetic else ""

    told = []
    if matmul := profile.costliest(MATMULS):
        told.append(f"{'cuBLAS' if matmul.in_library else 'its own'} matmuls{arithmetic(matmul)}")
    fused = profile.parts.get("attention")
    if fused and (design := design_of(results, fused)) and design.keeps_scores:
        told.append(f"a flash attention kernel{arithmetic(fused)}")
    return f"It has {', and '.join(told)}." if told else None


def _end_to_end(narrator: Narrator, final: str, designs: str | None = None, drawn: bool = False) -> str:
    results, told = narrator.results, []
    for shape in reversed(results.main_shapes):
        pair = results.compare(final, shape, BASELINE).timings
        if pair and (speedup := results.speedup(final, shape)):
            against = f"{duration(pair[1].ms)} against {duration(pair[0].ms)}"
            told.append(f"{against}{at(shape)} ({faster_or_slower(speedup)})")
    printing = listed(map(noun, gains_by_not_printing(results, final, results.shapes[-1])))
    cache = ", with its cache off" if results.adds_cache(final) else ""
    return sentences(
        f"The final kernels are those of {final}{cache} @{{final-kernels}}.",
        designs,
        bool(told) and f"A pass takes {listed(told)}{' @{end-to-end}' * drawn}.",
        printing and f"Most of that is no optimization: the baseline is held back by `printf` in {printing}.",
        printing and _fair_reference(results, final),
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
    """Return a part's speedup, or `same` for unchanged launches within the traces' noise."""
    edited = MODEL in results.manifest.record(new.variant).changed
    is_tiny = new.ms < LEAST_STEADY_MS and new.ms < TINY * results.profiles[new.variant, new.shape].ms
    drift = DRIFT if is_tiny or (_supplier(results, new) == BASELINE and not edited) else TRACE_NOISE
    drift = drift if old.signature == new.signature else 1.01
    return "same" if 1 / drift < old.ms / new.ms < drift else times(old.ms / new.ms)


def _helper_rows(results: Results, base: Profile | None, final: Profile) -> dict[str, list[list[str]]]:
    """Return a row for each kernel that takes notable time beside its op's main one.

    The key is the part that launches it, or "" if several do.
    """
    sides = (side for part in final.parts.values() for side in part.side_kernels)
    rows: dict[str, list[list[str]]] = {}
    by_kernel = grouped(sides, lambda side: side.main.kernel)
    for kernel, own in sorted(by_kernel.items(), key=lambda item: -sum(side.ms for side in item[1])):
        if (ms := sum(side.ms for side in own)) >= NOTABLE * final.ms:
            parts = base.parts.values() if base else ()
            old = sum(part.by_kernel[kernel].ms for part in parts if kernel in part.by_kernel)
            costliest = max(own, key=lambda side: side.ms)
            limiter = limiter_of(costliest, results)
            before, limit = number(old) if old else MISSING, limiter.label if limiter else MISSING
            row = [f"of which {kernel_of(costliest)}", "", before, number(ms), "", "", limit]
            rows.setdefault("" if own[1:] else costliest.name, []).append(row)
    return rows


def _floors_that_moved(base: Profile | None, final: Profile) -> str | None:
    """Say which floors are of another precision than the baseline's kernel has."""
    pairs = ((base.parts.get(part.name), part) for part in final.by_cost if part.floor_ms) if base else ()
    moved = [
        new for old, new in pairs if old and old.arithmetic and new.arithmetic not in (None, old.arithmetic)
    ]
    groups = grouped(moved, lambda part: part.arithmetic)
    told = listed(
        f"{kind} in {listed(dict.fromkeys(group_noun(group_of(part.name)) for part in parts))}"
        for kind, parts in groups.items()
    )
    return f"Floors follow the precision, now {told}." if told else None


def _table(results: Results, base: Profile | None, final: Profile) -> Table:
    rows, helpers = [], _helper_rows(results, base, final)
    for part in final.by_cost:
        if part.name == OTHER and part.ms < 0.005 * final.ms:
            continue
        old, limiter = base.counterpart(part) if base else None, limiter_of(part, results)
        rows.append(
            [
                label(part.name),
                _supplier(results, part),
                number(old.ms) if old else MISSING,
                number(part.ms),
                _gain(results, old, part) if old else MISSING,
                times(part.alone.kernel_ms / part.floor_ms) if part.floor_ms else MISSING,
                limiter.label if limiter else MISSING,
            ]
        )
        rows += helpers.get(part.name, [])
    before, gain = (number(base.ms), times(base.ms / final.ms)) if base else (MISSING, MISSING)
    floor = sum(part.floor_ms or 0 for part in final.parts.values())
    over_floor = times(final.ms / floor) if final.has_floors else ""
    rows.append(["all", "", before, number(final.ms), gain, over_floor, ""])
    total = len(rows) - 1
    rows += helpers.get("", [])
    header = ["Kernel", "From", "Baseline", "Final", "Speedup", "Over floor", "Limiter now"]
    align = "llrrrrl"
    if len({row[1] for row in rows} - {"", MISSING}) < 2:
        header, *rows = ([row[0], *row[2:]] for row in (header, *rows))
        align = align[1:]
    caption = sentences(
        f"GPU time in ms per pass{at(final.shape)} ({final.clock}).",
        any(part.alone.kernel_ms < 0.95 * part.ms for part in final.parts.values())
        and "An op's last two columns describe its main kernel.",
        bool(base and base.ms > 1.02 * base.pass_ms)
        and "The baseline ran longer when traced than when timed.",
        bool(base and final.parts.keys() - {OTHER, *base.parts})
        and "A fused kernel is set against those that it replaces.",
        _floors_that_moved(base, final),
    )
    return Table("final-kernels", caption, header, rows, align, rule_above=[total], dense=True)


def _limit(narrator: Narrator, profile: Profile, group: Group, is_first: bool) -> str | None:
    part = profile.costliest(GROUPS[group])
    if not part or not (cause := limiter_of(part, narrator.results)):
        return None
    share = f"{capital(group_noun(group))} now take{'' if group.endswith('s') else 's'} "
    share += f"{percent(profile.share_of(group))} of the GPU time"
    if is_first and profile.has_floors:
        share += f", with the most left to gain: {duration(profile.above_floor_ms(group))} above the floor"
    only = "Its main kernel" if part.side_kernels else "Its kernel"
    subject = only if len(profile.among(GROUPS[group])) == 1 else capital(noun(part.name))
    if narrator.is_a_finding(cause):
        return f"{share}. {subject} is held back by {cause.name} (section {FINDINGS_SECTION})."
    return f"{share}. {held_back(cause, subject)}"


def _idle(profiles: list[Profile]) -> str | None:
    worst = max(profiles, key=lambda profile: profile.idle_ms / profile.pass_ms)
    if (share := worst.idle_ms / worst.pass_ms) <= NOTABLE_IDLE:
        return None
    calls = listed(f"`{name}`" for name in worst.main_host_calls)
    return (
        f"The GPU is also idle for {percent(share)} of the pass{at(worst.shape)}"
        f"{calls and f', mostly around {calls}'}, which faster kernels can't shorten."
    )


def _gap_to_pytorch(results: Results, profile: Profile, group: Group) -> str | None:
    """Name the group whose time above the floor is most of PyTorch's lead in the same precision."""
    own = results.own_run(profile.variant)
    key = own.fastest_peer(profile.shape, like=profile)
    if not (key and profile.timed_ms and profile.has_floors):
        return None
    gap, above = profile.timed_ms - own.peers[key].ms, profile.above_floor_ms(group)
    if gap < CLEAR_GAP * profile.timed_ms or above < gap / 2:
        return None
    closed = "the gap" if above >= gap else f"{percent(above / gap)} of the gap"
    plain = (f for part in profile.parts.values() for f in simple_faults(part, results))
    tf32 = sum(fault.part_ms for fault in plain if isinstance(fault, PlainFp32Library))
    return sentences(
        f"PyTorch's {key.peer.precision.upper()} pass is {duration(gap)} shorter; bringing "
        f"{group_noun(group)} down to the floor would close {closed}.",
        tf32 > NOTABLE * profile.ms and f"TF32 in cuBLAS would save an estimated {duration(tf32)}.",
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
    limits = (_limit(narrator, large, group, group is groups[0]) for group in groups)
    uncounted = not any(part.counters for part in large.parts.values())
    unknown = uncounted and narrator.missing("ncu", "what limits each kernel is mostly unknown")
    plotted = [_key_parts(*pair, large) for pair in pairs]
    caption = sentences(
        "Roofline (ncu, cold caches).",
        len({part.variant for parts in plotted for part in parts}) > 1
        and "Arrows lead from the baseline's kernels to the final ones.",
    )
    chart = roofline_chart(plotted, results.ceilings, narrator.palette, caption)
    base, others = pairs[-1][0], reversed(_quiet_folders(results, large)[:OTHERS_DRAWN])
    bars = None
    if base and base.whole_pass and large.whole_pass:
        bars = end_to_end_chart(results, [base, *others, large], narrator.palette)
    # A path of several steps has its own chart of the passes, in the section before.
    drawn = bool(bars) and sum(not step.brings_cache for step in main_path(results)) < 2
    return [
        Paragraph(_end_to_end(narrator, final, _designs(results, large), drawn)),
        *([bars] if drawn else html_only(bars)),
        _table(results, *pairs[-1]),
        Paragraph(sentences(*limits, _gap_to_pytorch(results, large, groups[0]), _idle(profiles), unknown)),
        *html_only(None if uncounted else chart),
    ]
