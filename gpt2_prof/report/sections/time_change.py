"""How a variant's times moved: first its kernels', then the pass's, and what else accounts for that."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change, speedup_gap
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import (
    at,
    capital,
    faster_or_slower,
    faster_or_slower_than,
    listed,
    named,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.lines import first_line
from gpt2_prof.diagnoses.time_lost import NOTABLE, limiter_of
from gpt2_prof.ops import PRODUCTS, noun
from gpt2_prof.report.sections.effect import MOST_NAMED, Effect, KernelTimes, subject_of
from gpt2_prof.techniques.effects import from_to

MEMSET_SHARE = 0.1  # of a part's time, for its memset to be named
CLEAR_FACTOR = 1.15  # by which a cause must lower a speedup to be named


def _moves(kernels: KernelTimes) -> str:
    """Return a clause such as "the matmuls fall from 130 to 26 ms"."""
    if not kernels.direction:
        before, after = duration(kernels.before_ms), duration(kernels.after_ms)
        return f"{kernels.subject.that('take')} {after} against {before}"
    verb = "fall" if kernels.direction > 0 else "rise"
    return f"{kernels.subject.that(verb)} {from_to(kernels.before_ms, kernels.after_ms)}"


def _steady_shift(kernels: KernelTimes) -> str | None:
    """Name the part that moves most, of those that move steadily and as the changed kernels do in all."""
    change, saved = kernels.change, kernels.before_ms - kernels.after_ms
    pairs = [(old, new) for old, new in kernels.pairs if new.name in change.touched]
    steady = [(a, b) for a, b in pairs if (a.ms - b.ms) * saved > 0 and change.moves_steadily(b.name)]
    if not steady:
        return None
    old, new = max(steady, key=lambda pair: abs(pair[0].ms - pair[1].ms))
    word = "faster" if new.ms < old.ms else "slower"
    return f"{capital(noun(new.name))} is {word} in every call, by {duration(abs(old.ms - new.ms))} a pass."


def _regression(effect: Effect) -> str | None:
    if not effect.regression:
        return None
    old, new = effect.regression
    text = f"But {noun(new.name)}{effect.at(new.shape)} rises {from_to(old.ms, new.ms)}"
    if new.kernel_ms <= old.ms:
        return f"{text}, through its helper kernels alone."
    cause = limiter_of(new, effect.results)
    if not (cause and cause.is_main_fault and effect.narrator.tell(cause)):
        return f"{text}."
    return f"{text}: {cause.evidence}{first_line(cause.spots, cause.case.source)}."


def _kernel_times(effect: Effect) -> str:
    small, large = effect.kernels[0], effect.kernels[-1]
    where = at(large.shape) + ("" if large.change.after.clock == "nsys" else " under ncu")
    text = _moves(large) + where
    is_worth_telling = min(small.direction, large.direction) < 1
    if effect.varies_with_shape and small.names == large.names and is_worth_telling:
        text += f" ({from_to(small.before_ms, small.after_ms)}{at(small.shape)})"
    if large.was_library:
        text = f"{named(effect.against)} calls cuBLAS; against that, {text}"
    elif effect.against != BASELINE:
        text = f"against {effect.against}, {text}"
    steady = None if large.direction else _steady_shift(large)
    library = None
    if (replaced := large.in_place_of_library).pairs and not large.was_library:
        library = (
            f"In {replaced.subject.words} it is measured against cuBLAS, which {named(effect.against)} calls."
        )
    text = opening(text) if large.was_library else capital(text)
    return sentences(f"{text}.", library, _regression(effect) or steady)


def _stand_in_times(effect: Effect) -> str | None:
    """Set the kernels that have no speedup over the basis beside their nearest likes, without a ratio."""
    if not (pairs := effect.stand_ins):
        return None
    change = effect.changes[-1]
    groups = [[pair] for pair in pairs]
    if len(pairs) > MOST_NAMED:
        groups = list(grouped(pairs, lambda pair: pair[0].variant).values())
    clauses: list[str] = []
    rivals = [""]
    for own in (KernelTimes(change, group) for group in groups):
        rival = named(own.pairs[0][0].variant)
        words = own.subject.words.removeprefix("attention's ")
        subject = words if clauses else own.subject.that("take")
        memsets = (k.ms for _, new in own.pairs for name, k in new.by_kernel.items() if name == "memset")
        memset = " (memset included)" if sum(memsets) > MEMSET_SHARE * own.after_ms else ""
        where = "" if rival == rivals[-1] else f" in {rival}"
        clauses.append(f"{subject} {duration(own.after_ms)}{memset} against {duration(own.before_ms)}{where}")
        rivals.append(rival)
    text = ", and ".join(clauses)
    text = capital(text if effect.kernels or not change.shape else f"{at(change.shape).strip()}, {text}")
    is_wrong = any(new.wrong for _, new in pairs)
    return sentences(f"{text}.", is_wrong and "No speedup is claimed, as the code is wrong.")


def reversal(effect: Effect) -> str | None:
    if not (small := effect.reversal):
        return None
    together = " in all" if len(small.pairs) > 1 else ""
    sides = f"{duration(small.after_ms)}{together} against {duration(small.before_ms)}"
    return f"{capital(at(small.shape).strip())} the order is reversed: {sides}."


def _own_times(effect: Effect) -> str | None:
    """Give the time of the technique's kernels, where no variant has any to set against it."""
    if not (effect.meant_for and (parts := effect.own_parts)) or effect.changes[-1].after.overlaps:
        return None
    change, names = effect.changes[-1], [part.name for part in parts]
    subject = subject_of(names, change.after)
    time = f"{subject.that('take')} {duration(change.after.ms_of(names))}{at(change.shape)}"
    if any(part.wrong for part in parts):
        return f"As the code stands, {time}, but wrong results get no speedup."
    return f"{capital(time)}."


def _pass_without_printing(effect: Effect) -> str | None:
    """Its speedup is mostly `printf`'s, so give its time, and its lead over a folder with the same files."""
    results, shape = effect.results, list(effect.speedups)[-1]
    if not (own := results.timings.get((effect.variant, shape))):
        return None
    text = f"The pass takes {duration(own.ms)}{effect.at(shape)}"
    if others := effect.stand_in:
        rival = others.pairs[0][0].variant
        files = (results.manifest.record(name).changed for name in (rival, effect.variant))
        if next(files) == next(files) and (lead := results.speedup(effect.variant, shape, rival)):
            text += f", {faster_or_slower_than(lead)} {rival}'s"
            old, new = results.own_run(effect.variant).profiles.get((rival, shape)), others.change.after
            if old and lead.ratio > 1 and old.idle_ms - new.idle_ms > abs(others.before_ms - others.after_ms):
                text += f", mostly because the GPU's idle time falls {from_to(old.idle_ms, new.idle_ms)}"
    return f"{text}."


def _pass_speeds(effect: Effect) -> str:
    """Return text such as "3.41× faster at 4×1024 (1.54× at 4×64)"."""
    *others, (shape, large) = effect.speedups.items()
    if not others:
        return faster_or_slower(large) + effect.at(shape)
    small_shape, small = others[0]
    if small.verdict == large.verdict == "too close to call":
        return "too close to call at both shapes"
    other = faster_or_slower(small).removesuffix(f" {large.verdict}")
    return f"{faster_or_slower(large)}{effect.at(shape)} ({other}{at(small_shape)})"


def _amdahl(effect: Effect) -> str | None:
    """Return a clause on why the pass gains much less than the kernels do."""
    large = effect.kernels[-1] if effect.kernels else None
    *_, (shape, timed) = effect.speedups.items()
    if (
        not (large and large.shape == shape and large.direction > 0 and timed.verdict != "slower")
        or effect.printing
    ):
        return None
    change, share = large.change, large.before_ms / large.change.before.ms
    if large.ratio < (1.1 if share < 0.5 else 1.3) * max(1, timed.ratio) or effect.beside_the_technique:
        return None
    if share < 0.5:
        unexplained = timed.verdict == "faster" and 1 - 1 / timed.ratio > 1.2 * share
        rest = "; the rest of its gain is outside the kernels, or noise" if unexplained else ""
        were = f"{large.subject.words} {'were' if large.subject.is_plural else 'was'}"
        return f", as {were} only {percent(share)} of {named(effect.against)}'s GPU time{rest}"
    left = [part for part in change.after.by_cost if part.name not in large.names]
    rest_share, idle = (
        sum(part.ms for part in left) / change.after.ms,
        change.after.idle_ms / change.after.pass_ms,
    )
    facts = [f"other kernels now take {percent(rest_share)} of the GPU time"] if rest_share > 0.1 else []
    if timed.ratio < 0.95 * change.before.ms / change.after.ms and idle > 0.04:
        facts.append(f"the GPU idles for {percent(idle)} of the pass")
    return f": {', and '.join(facts)}" if facts else None


def _wrong_pass(effect: Effect) -> str | None:
    """Give the time of a pass whose logits are wrong at the largest shape, with no ratio."""
    results, variant = effect.results, effect.variant
    shape = effect.changes[-1].shape if effect.changes else None
    if not (shape and (timing := results.wrong_timings.get((variant, shape)))):
        return None
    takes = f"The pass takes {duration(timing.ms)}"
    if right := listed(pretty_shape(own) for own in results.main_shapes if (variant, own) in results.timings):
        return f"{takes}{at(shape)}, where its logits are wrong; they are right at {right}."
    return f"{takes}{effect.at(shape)}, with wrong logits."


def _pass_time(effect: Effect) -> str | None:
    base = named(effect.against)
    if set_aside := effect.results.files_against_basis(effect.variant).set_aside:
        files = listed(f"`{name.removeprefix('kernels/')}`" for name in set_aside)
        return f"The passes are not compared, as they also differ in {files}."
    if effect.speedups and effect.printing:
        return _pass_without_printing(effect)
    if effect.speedups:
        rival = "" if effect.kernels or effect.against == BASELINE else f", against {base}'s"
        subject = (
            "With its KV cache off, the pass" if effect.results.adds_cache(effect.variant) else "The pass"
        )
        return f"{subject} is {_pass_speeds(effect)}{rival}{_amdahl(effect) or ''}."
    if wrong := _wrong_pass(effect):
        return wrong
    if whole := [change for change in effect.changes if change.right]:
        moves = (from_to(change.before.ms, change.after.ms) + at(change.shape) for change in reversed(whole))
        return f"Against {base}, the GPU time of all kernels goes {listed(moves)}."
    if not effect.changes:
        return f"It is not compared with {base}."
    whose = f"{base}'s" if effect.changes[-1].after.right else "its"
    return f"The pass gets no speedup, as {whose} logits are wrong." if effect.kernels else None


def _other_reasons(effect: Effect) -> str:
    """Say what else accounts for the pass's speedup."""
    drifts = listed(pretty_shape(shape) for shape in effect.speedups if effect.drifts_at(shape))
    others, unpaired = effect.beside_the_technique, _unpaired_others(effect)
    return sentences(
        drifts
        and f"At {drifts} most of that difference is the host's, which varies between processes, so it is "
        "not credited to this change.",
        f"Through the folder's other changes, {_moves(others)}{unpaired}." if others else None,
    )


def _unpaired_others(effect: Effect) -> str:
    """Return a clause on the other changed parts that have no like in its basis, if they take long."""
    change = effect.changes[-1] if effect.changes else None
    if not change:
        return ""
    paired = {new.name for _, new in change.pairs}
    names = [n for n in change.touched if n in PRODUCTS and n in change.after.parts and n not in paired]
    names = [name for name in names if not effect.is_about(name)]
    if (ms := change.after.ms_of(names)) < NOTABLE * change.after.ms:
        return ""
    return f", and {subject_of(names, change.after).that('take')} {duration(ms)}"


def printing_remark(effects: Sequence[Effect]) -> str:
    """Say once for all folders that a basis prints."""
    said = []
    for basis, own in grouped((e for e in effects if e.printing), lambda effect: effect.against).items():
        parts = listed(dict.fromkeys(noun(part) for effect in own for part in sorted(effect.printed)))
        said.append(
            f"Most of a pass's speedup over {named(basis)} comes from dropping its `printf` in {parts}, "
            "and is credited to no optimization."
        )
        if any(old.variant != basis for effect in own for old, _ in effect.stand_ins):
            said.append(f"So the folders' versions of {parts} are compared with each other.")
    return sentences(*said)


def kernel_change(effect: Effect) -> str | None:
    if effect.runs_nothing_new:
        return None
    kernels = sentences(bool(effect.kernels) and _kernel_times(effect), _stand_in_times(effect))
    return kernels or _own_times(effect)


def pass_change(effect: Effect) -> str | None:
    if effect.runs_nothing_new:
        return None
    return sentences(_pass_time(effect), None if effect.like_kernels else _other_reasons(effect))


def is_pass_told_plainly(effect: Effect) -> bool:
    """Return whether `pass_change` is one sentence, which has nothing but the pass in it."""
    is_wrong = bool(effect.kernels) and not (effect.speedups or any(c.right for c in effect.changes))
    is_plain = is_wrong or bool(effect.speedups and (effect.printing or not _amdahl(effect)))
    is_set_aside = effect.results.files_against_basis(effect.variant).set_aside
    return is_plain and not (is_set_aside or effect.runs_nothing_new or _other_reasons(effect))


def _in_small_grids(change: Change, sms: int) -> float:
    """Return the share of the changed kernels' time that is in grids with fewer blocks than SMs."""
    own = change.after.among(change.touched)
    return sum(p.kernel_ms for p in own if p.blocks and p.blocks < sms) / sum(p.ms for p in own)


def smaller_speedup(effect: Effect) -> str | None:
    """Say why the GPU time gains less at the small shape: the changed kernels' share, or their own gain."""
    if effect.printing or not (
        effect.speedups and effect.changes and all(change.whole for change in effect.changes)
    ):
        return None
    small, large = effect.changes[0], effect.changes[-1]
    gain, larger = (change.before.ms / change.after.ms for change in (small, large))
    if not (large.local_speedup and small.local_speedup and small.local_speedup > 1 and gain < 0.8 * larger):
        return None
    by_share, by_kernels = speedup_gap(small, large)
    sms = effect.results.sm_count or 0
    is_underfilled = _in_small_grids(small, sms) > 0.5 > _in_small_grids(large, sms)
    grids = f", mostly in grids with fewer blocks than the {sms} SMs" if is_underfilled else ""
    causes = [
        (by_share, f"the unchanged kernels are {percent(1 - small.share)} of {named(effect.against)} there"),
        (by_kernels, f"the changed kernels gain only {times(small.local_speedup)}{grids}"),
    ]
    factor, cause = max(causes)
    if by_share > by_kernels and not effect.narrator.first_time(("unchanged share", *large.groups)):
        return None
    return (
        f"The speedup is smaller{at(small.shape)} mainly because {cause}." if factor > CLEAR_FACTOR else None
    )
