"""How the optimizations bear on each other, as far as the single folders' profiles show it."""

from collections.abc import Sequence

from gpt2_prof.analysis.generation import ATTENTION_PARTS
from gpt2_prof.analysis.limits import kernel_of
from gpt2_prof.analysis.loans import CLEAR_LEAD, SAME_TIME, folder_profiles, loans_to
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import final_variant, fuses_ops
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import MISSING, duration, number, percent
from gpt2_prof.core.words import at, listed, named, sentences
from gpt2_prof.ops import GROUPS, MATMULS, group_noun, noun
from gpt2_prof.ops.op import Group
from gpt2_prof.report.blocks import Block, Paragraph, Table, present
from gpt2_prof.report.sections.narrator import Narrator

COLUMNS = {
    "Matmuls": MATMULS,
    "Attention": tuple(ATTENTION_PARTS),
    "Its softmax": GROUPS[Group.SOFTMAX],
    "Layernorm": GROUPS[Group.LAYERNORM],
    "Elementwise": GROUPS[Group.ELEMENTWISE],
}
NOT_FOR_MATMULS = ("reduction", "flash-attention")  # techniques
FOR_MATMULS = ("tiling", "tensor-cores", "cublas")
SLOWER_HELPER = 1.15
WRONG_MARK = "*"


def _with(narrator: Narrator, folders: Sequence[Profile], *techniques: str) -> list[Profile]:
    names = {name for own in techniques for name in narrator.results.using(own, narrator.assignment)}
    return [profile for profile in folders if profile.variant in names]


def _table(profiles: Sequence[Profile]) -> Table:
    def cell(profile: Profile, names: Sequence[str]) -> str:
        wrong = any(part.wrong for part in profile.among(names))
        return number(ms) + WRONG_MARK * wrong if (ms := profile.ms_of(names)) else MISSING

    def varies(names: Sequence[str]) -> bool:
        ms = [profile.ms_of(names) for profile in profiles]
        return max(ms) > SAME_TIME * min(ms)

    columns = {title: names for title, names in COLUMNS.items() if names is MATMULS or varies(names)}
    rows = [[p.variant, *(cell(p, names) for names in columns.values())] for p in profiles]
    caption = sentences(
        f"Each folder's GPU time in ms{at(profiles[0].shape)} ({profiles[0].clock}).",
        any(part.wrong for p in profiles for part in p.parts.values()) and f"{WRONG_MARK} The op is wrong.",
    )
    return Table("by-folder", caption, ["Folder", *columns], rows, "l" + "r" * len(columns), dense=True)


def _softmax_or_flash(narrator: Narrator, folders: Sequence[Profile]) -> str | None:
    fused = [p for p in _with(narrator, folders, "flash-attention") if "attention" in p.parts]
    reduced = [p for p in _with(narrator, folders, "reduction") if "softmax" in p.parts]
    if not (fused and reduced):
        return None
    return (
        f"The flash attention of {fused[0].variant} has no softmax kernel, so the reduction that "
        f"{reduced[0].variant} brings to softmax can't add to it."
    )


def _fewer_launches(narrator: Narrator, folders: Sequence[Profile]) -> str | None:
    """Say what fusing attention saves on the host, at the small shape, against separate kernels."""
    results = narrator.results
    sound = sorted((p for p in folders if results.competes(p.variant)), key=lambda p: p.pass_ms)
    flash = (p for p in _with(narrator, folders, "flash-attention") if p in sound and "attention" in p.parts)
    fused, split = next(flash, None), next((p for p in sound if "softmax" in p.parts), None)
    pair = fused and split and results.compare(fused.variant, results.shapes[0], split.variant).profiles
    if not pair:
        return None
    before, after = pair
    many, few = (sum(part.launches for part in p.among(ATTENTION_PARTS)) for p in pair)
    if many < 4 * few or before.idle_ms - after.idle_ms < 0.2 * before.pass_ms:
        return None
    return (
        f"Fusing attention also cuts its launches, from {many:,.0f} in {before.variant} to {few:,.0f} in "
        f"{after.variant}, as batching the heads would. The GPU idles "
        f"{duration(before.idle_ms - after.idle_ms)} less{at(after.shape)}, and that pass falls from "
        f"{duration(before.pass_ms)} to {duration(after.pass_ms)}."
    )


def _giving_back(results: Results, final: Profile, folders: Sequence[Profile]) -> str | None:
    """Name a helper kernel that loses part of what its op's main kernel gains over the runner-up."""
    others = (p for p in folders if p is not final and results.competes(p.variant))
    if not (rival := min(others, key=lambda profile: profile.pass_ms, default=None)):
        return None
    for part in final.by_cost:
        if not (old := rival.parts.get(part.name)):
            continue
        saved = old.alone.kernel_ms - part.alone.kernel_ms
        earlier = {side.main.kernel: side for side in old.side_kernels}
        for side in part.side_kernels:
            was = earlier.get(side.main.kernel)
            if was and side.ms > SLOWER_HELPER * was.ms and min(saved, side.ms - was.ms) > 0.01 * final.ms:
                now, then = side.main.threads, was.main.threads
                changed = now and then and now != then
                blocks = f", with {now:,.0f} threads a block instead of {then:,.0f}," if changed else ""
                return (
                    f"In {noun(part.name)}, the main kernel of {final.variant} saves {duration(saved)} over "
                    f"that of {rival.variant}, but its {kernel_of(side)}{blocks} gives back "
                    f"{duration(side.ms - was.ms)}."
                )
    return None


def _one_matmul(narrator: Narrator, folders: Sequence[Profile]) -> str | None:
    right = [p for p in _with(narrator, folders, *FOR_MATMULS) if not any(q.wrong for q in p.among(MATMULS))]
    if len(right) < 2:
        return None
    best = min(right, key=lambda profile: profile.ms_of(MATMULS))
    return (
        f"{listed(p.variant for p in right)} are alternatives for the same matmuls, and a pass runs only "
        f"one; {best.variant}'s take the least time."
    )


def _hiding(narrator: Narrator, base: Profile, folders: Sequence[Profile]) -> str | None:
    """Name the folders that bring slower matmuls, though their technique is not for those."""
    ms = base.ms_of(MATMULS)
    slow = [p for p in _with(narrator, folders, *NOT_FOR_MATMULS) if p.ms_of(MATMULS) > CLEAR_LEAD * ms]
    if not slow:
        return None

    def kernels(profile: Profile) -> list[object]:
        return [part.signature for part in profile.among(MATMULS)]

    own = slow[0].ms_of(MATMULS)
    same = (p for p in folders if kernels(p) == kernels(slow[0]))
    names = [p.variant for p in same if 1 / SAME_TIME < p.ms_of(MATMULS) / own < SAME_TIME]
    brings, its = ("bring", "any gain of theirs") if names[1:] else ("brings", "any gain of its own")
    return (
        f"{listed(names)} also {brings} matmuls that take {duration(own)}, against the baseline's "
        f"{duration(ms)}, which hides {its}."
    )


def _adding(narrator: Narrator, base: Profile, final: Profile) -> str:
    """Say what other folders' kernels would add to the final ones, as they are for other ops."""
    loans = loans_to(narrator.results, final)[:2]
    savings = listed(f"{duration(loan.saved_ms)} with {loan.donor.variant}'s {loan.group}" for loan in loans)
    share = percent(sum(loan.saved_ms for loan in loans) / final.pass_ms)
    rest = [g for g in (Group.MATMULS, Group.ELEMENTWISE) if g in final.groups and g in base.groups]
    unbeaten = listed(
        group_noun(group)
        for group in rest
        if all(
            p.groups.get(group, 0) * SAME_TIME > base.groups[group]
            for p in folder_profiles(narrator.results, base)
        )
    )
    return sentences(
        savings
        and f"Kernels for different ops run one after another, so their savings should add: "
        f"{named(final.variant)} would save an estimated {savings}, {share} of its pass.",
        *(loan.caveat for loan in loans),
        unbeaten and f"In {unbeaten} no folder beats the baseline.",
    )


def read_from_profiles(narrator: Narrator) -> list[Block]:
    """Return nothing unless several folders were traced beside the baseline."""
    results, shape = narrator.results, narrator.results.shapes[-1]
    base, final = (results.profiles.get((name or "", shape)) for name in (BASELINE, final_variant(results)))
    if not (base and base.whole_pass):
        return []
    traced = folder_profiles(results, base)
    folders = [
        p for p in traced if not (results.leaves_pass_alone(p.variant) or fuses_ops(results, p.variant))
    ]
    if len(folders) < 2:
        return []
    told = {
        "What competes.": sentences(_softmax_or_flash(narrator, folders), _one_matmul(narrator, folders)),
        "What helps twice.": _fewer_launches(narrator, folders),
        "What hides a gain.": sentences(
            _hiding(narrator, base, folders), _giving_back(results, final, folders) if final else None
        ),
        "What would add up.": final and _adding(narrator, base, final),
    }
    paragraphs = [Paragraph(text, lead) for lead, text in told.items() if text]
    if not paragraphs:
        return []
    opening = Paragraph("The folders' own profiles show how they bear on each other @{by-folder}.")
    return present(opening, _table([base, *folders]), *paragraphs)
