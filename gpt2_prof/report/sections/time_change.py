"""How a variant's times moved: first its kernels', then the pass's, and what else accounts for that."""

from gpt2_prof.analysis.changes import Change, speedup_gap
from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import (
    at,
    capital,
    faster_or_slower,
    listed,
    named,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.lines import first_line
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import noun
from gpt2_prof.report.sections.effect import Effect, KernelTimes, subject_of
from gpt2_prof.techniques.effects import from_to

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


def _unpaired_times(effect: Effect) -> str | None:
    """Give the time of the technique's kernels, where the basis has none to set against it."""
    if not (effect.meant_for and (parts := effect.own_parts)) or effect.changes[-1].after.overlaps:
        return None
    change, names = effect.changes[-1], [part.name for part in parts]
    subject = subject_of(names, change.after)
    time = f"{subject.that('take')} {duration(change.after.ms_of(names))}{at(change.shape)}"
    if any(part.wrong for part in parts):
        return f"As the code stands, {time}, but wrong results get no speedup."
    if effect.pair and (rival_ms := effect.stand_in_ms):
        return f"{capital(time)}, against {duration(rival_ms)} in {named(effect.pair.old.variant)}."
    return f"{capital(time)}."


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
        were = "they were" if large.subject.is_plural else f"{large.subject.words} was"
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


def _pass_time(effect: Effect) -> str | None:
    base = named(effect.against)
    if set_aside := effect.results.files_against_basis(effect.variant).set_aside:
        files = listed(f"`{name.removeprefix('kernels/')}`" for name in set_aside)
        return f"Their passes are not compared, as they also differ in {files}."
    if effect.speedups:
        rival = "" if effect.kernels or effect.against == BASELINE else f", against {base}'s"
        subject = (
            "With its KV cache off, the pass" if effect.results.adds_cache(effect.variant) else "The pass"
        )
        return f"{subject} is {_pass_speeds(effect)}{rival}{_amdahl(effect) or ''}."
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
    printing = listed(dict.fromkeys(noun(part) for parts in effect.printing.values() for part in parts))
    where = "" if len(effect.printing) == len(effect.speedups) else "".join(map(at, effect.printing))
    base, others = named(effect.against), effect.beside_the_technique
    is_left_out = effect.kernels and any(map(effect.is_about, effect.printed))
    left_out = ", which is therefore not compared" if is_left_out else ""
    is_news = printing and effect.narrator.first_time(("printing", effect.against))
    reason = f"is not this optimization's: {base} is held back by" if is_news else f"is again from {base}'s"
    return sentences(
        drifts
        and f"At {drifts} most of that difference is the host's, which varies between processes, so it is "
        "not credited to this change.",
        printing and f"Most of that gain{where} {reason} `printf` in {printing}{left_out}.",
        others and f"Through the folder's other changes, {_moves(others)}.",
    )


def time_change(effect: Effect) -> str:
    if effect.runs_nothing_new:
        return ""
    kernels = _kernel_times(effect) if effect.kernels else _unpaired_times(effect)
    return sentences(kernels, _pass_time(effect), _other_reasons(effect))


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
