"""A folder that marks kernels, as with `__restrict__`, and also differs from its basis in other ways.

Its pass then says nothing of the marking, so each kernel is set against the same kernel without it.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from gpt2_prof.analysis.design_calls import code_for
from gpt2_prof.analysis.like_kernels import KernelInPass, LikeKernels
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, number, percent
from gpt2_prof.core.words import at, capital, listed, named, pretty_shape, sentences
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import noun
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.report.designs.describe import new_kernel_text
from gpt2_prof.report.sections.effect import Effect
from gpt2_prof.report.sections.verdicts import technique_of
from gpt2_prof.techniques.effects import fell, from_to, rose, time_ratio
from gpt2_prof.techniques.reasons import more_blocks_fit, reasons
from gpt2_prof.techniques.technique import CountedPair, with_counters

CLEAR = 1.1  # short kernels differ by more than long ones between two processes
LEAST_SHARE = 0.001  # of the marked kernels' time, for a kernel to have a row or to count as changed
MOST_MOVES = 2


class KernelMove(NamedTuple):
    old: KernelInPass
    new: KernelInPass

    @property
    def name(self) -> str:
        return f"`{self.new.part.main.kernel}`"

    @property
    def is_clear(self) -> bool:
        return fell(self.old.ms, self.new.ms, CLEAR) or rose(self.old.ms, self.new.ms, CLEAR)


def _shown(effect: Effect) -> list[LikeKernels]:
    least = LEAST_SHARE * sum(like.marked[-1].ms for like in effect.like_kernels)
    return [like for like in effect.like_kernels if like.marked[-1].ms >= least]


def _by_shape(effect: Effect) -> list[list[KernelMove]]:
    rows = ([KernelMove(*pair) for pair in like.by_shape] for like in _shown(effect))
    return list(map(list, zip(*rows, strict=True)))


def _clear(moves: Sequence[KernelMove]) -> list[KernelMove]:
    return sorted((move for move in moves if move.is_clear), key=lambda move: -abs(move.old.ms - move.new.ms))


def marking_result(effect: Effect) -> str:
    """Return the result for its heading."""
    *smaller, large = _by_shape(effect)
    for moves in (large, *smaller):
        for old, new in _clear(moves)[:1]:
            change = f"{time_ratio(old.ms, new.ms)} in {new.part.main.kernel}{at(new.part.shape)}"
            return change if moves is large else f"no clear change, except {change}"
    return "no clear change"


def _moves_text(moves: Sequence[KernelMove]) -> str:
    where, clear = at(moves[0].new.part.shape), _clear(moves)[:MOST_MOVES]
    if not clear:
        before, after = (duration(sum(side.ms for side in sides)) for sides in zip(*moves, strict=True))
        return f"none is clearly faster or slower{where}: together they take {after} against {before}"
    changes = (
        f"{move.name} {'falls' if move.new.ms < move.old.ms else 'rises'} {from_to(move.old.ms, move.new.ms)}"
        for move in clear
    )
    return f"{where.strip()} {listed(changes)}".strip()


def _limits(effect: Effect) -> str | None:
    """Say what holds back the costliest kernels that did not gain."""
    level = (move.new.part for move in _by_shape(effect)[-1] if not move.is_clear)
    parts = [part for part in level if not part.is_side_kernel][:MOST_MOVES]
    clauses: list[str] = []
    for part in parts:
        if (limiter := limiter_of(part, effect.results)) and limiter.is_fault:
            is_last_word = part is parts[-1] and effect.narrator.first_time(("limit", limiter.topic))
            cause = limiter.name_and_evidence if is_last_word else limiter.name
            clauses.append(f"{noun(part.name)} {'' if clauses else 'is still held back '}by {cause}")
    return f"{capital(', and '.join(clauses))}." if clauses else None


def _two_markings(effect: Effect) -> str | None:
    """Point out a kernel that is set against one with another marking, which this folder's lacks."""
    results = effect.results
    for like in _shown(effect):
        other = technique_of(effect.narrator, like.rival) if like.rival != BASELINE else None
        if other and other.has_marking:
            codes = (code_for(results.sources[name].code) for name in (like.rival, effect.variant))
            theirs, own = (other.has_marking(code, like.name) for code in codes)
            if theirs and not own:
                title = effect.narrator.title(like.rival)
                return (
                    f"{like.rival}'s `{like.name}` has {title} instead, so that row isolates neither change."
                )
    return None


def marking_effect(effect: Effect) -> str:
    """Say how the marked kernels' times moved, and why."""
    technique, by_shape = effect.technique, _by_shape(effect)
    *smaller, large = by_shape
    others = (f"But {_moves_text(moves)}." for moves in smaller if _clear(moves) and not _clear(large))
    title, table = effect.narrator.title(effect.variant), _table_name(effect)
    return sentences(
        f"Against the same kernels without {title}, {_moves_text(large)} @{{{table}}}.",
        *others,
        _two_markings(effect),
        technique.on_like_kernels(effect.evidence, _shown(effect)) if technique else None,
        _limits(effect),
    )


def _table_name(effect: Effect) -> str:
    return exhibit_name("kernels", effect.variant)


def marking_table(effect: Effect) -> Table:
    likes = _shown(effect)
    rows = [
        [f"`{like.name}`", like.rival, *(number(side.ms) for pair in like.by_shape for side in pair)]
        for like in likes
    ]
    shapes = [pretty_shape(own.part.shape) for own in likes[0].marked]
    return Table(
        _table_name(effect),
        f"Each kernel's ms in a pass, with {effect.narrator.title(effect.variant)} and in a variant without.",
        ["Kernel", "Against", *("Without", "With") * len(shapes)],
        rows,
        "ll" + "rr" * len(shapes),
        [("", 2), *((shape, 2) for shape in shapes)],
    )


def _other_design(effect: Effect, part: PartProfile) -> PartProfile | None:
    """Return the fastest right kernel of another name that does the same work in a folder."""
    results = effect.results
    profiles = results.profiles_beside(effect.variant, part.shape)
    own = (p.parts[part.name].alone for p in profiles if part.name in p.parts and not p.printed_lines)
    return min(
        (old for old in own if old.main.kernel != part.main.kernel), key=attrgetter("ms"), default=None
    )


def _new_kernel(effect: Effect) -> LikeKernels | None:
    """Return the costliest marked kernel that its basis does not have at all."""
    if not effect.like_kernels:
        return None
    earlier = {kernel for part in effect.changes[-1].before.parts.values() for kernel in part.by_kernel}
    new = (like for like in effect.like_kernels if like.name not in earlier)
    return next((like for like in new if not like.marked[-1].part.is_side_kernel), None)


def _described_under(effect: Effect, like: LikeKernels) -> str:
    """A kernel that two folders bring is described under the first, unless only the other is sound."""
    sound = effect.results.sound
    if effect.variant not in sound and like.rival in sound:
        theirs = _new_kernel(Effect(effect.narrator, like.rival))
        if theirs and theirs.name == like.name:
            return like.rival
    return effect.narrator.first_with(("new kernel", like.name), effect.variant)


def _why_faster(effect: Effect, pair: CountedPair) -> str | None:
    if not (room := more_blocks_fit(pair)):
        return next((f"{capital(r.clause)}." for r in reasons(pair, effect.results.sm_count)), None)
    was, now = pair.before.instructions, pair.after.instructions
    extra = (
        f", though its code as a whole issues {percent(now / was - 1)} more instructions"
        if was and now and rose(was, now)
        else ""
    )
    return f"{capital(room)}{extra}."


def _loss_at_small_shape(effect: Effect, like: LikeKernels, pair: CountedPair) -> str | None:
    new, sms, cap = like.marked[0].part, effect.results.sm_count, pair.before.occupancy_cap
    profile = effect.results.own_run(effect.variant).profiles.get((pair.old.variant, new.shape))
    old = profile.parts[new.name].alone if profile and new.name in profile.parts else None
    if not old or old.wrong or not rose(old.kernel_ms, new.kernel_ms, CLEAR):
        return None
    loses = f"loses, with {duration(new.kernel_ms)} against {duration(old.kernel_ms)}"
    if more_blocks_fit(pair) and new.blocks and sms and cap and new.blocks <= sms * cap.blocks:
        few = f"its {new.blocks:,.0f} blocks are too few to use that room"
        return f"{capital(at(new.shape).strip())} {few}, and the kernel {loses}."
    return f"{capital(at(new.shape).strip())} the kernel {loses}."


def other_changes(effect: Effect) -> str | None:
    """Tell of the kernel that the folder brings besides its marking."""
    if not (like := _new_kernel(effect)):
        return None
    part, title = like.marked[-1].part, effect.narrator.title(effect.variant)
    if (first := _described_under(effect, like)) != effect.variant:
        precision = f"{part.arithmetic} " if part.tensor else ""
        return f"Apart from {title}, the folder has {first}'s {precision}kernel for {noun(part.name)}."
    old = _other_design(effect, part)
    said: list[str | None] = [
        f"Apart from {title}, the folder brings a new kernel for {noun(part.name)}.",
        new_kernel_text(effect.results, part, old),
    ]
    if old:
        other = f" in {old.arithmetic}" if old.arithmetic not in (None, part.arithmetic) else ""
        rival = f"{duration(old.kernel_ms)} for {named(old.variant)}'s{other}"
        said.append(f"`{like.name}` takes {duration(part.kernel_ms)}{at(part.shape)}, against {rival}.")
        for pair in with_counters([(old, part)] if fell(old.kernel_ms, part.kernel_ms) else []):
            said += _why_faster(effect, pair), _loss_at_small_shape(effect, like, pair)
    return sentences(*said)
