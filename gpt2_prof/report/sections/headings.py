"""The result that a variant's heading states, with the one thing that a reader would least expect."""

from collections.abc import Iterator
from itertools import islice

from gpt2_prof.core import BASELINE
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import at, faster_or_slower, listed, named
from gpt2_prof.ops import MODEL_OPS, group_of, noun
from gpt2_prof.report.sections.effect import MOST_NAMED, Effect, KernelTimes, subject_of
from gpt2_prof.report.sections.markings import marking_result
from gpt2_prof.report.sections.verdicts import lacks_its_technique
from gpt2_prof.techniques.effects import sped_up, time_ratio

WIDE_GAP = 2  # between two gains, for a heading to give both


def _wrong_ops(effect: Effect) -> str:
    """Name the ops that are wrong at a profiled shape, such as "attention is wrong"."""
    shapes = {profile.shape for profile in effect.results.main_profiles(effect.variant) if not profile.right}
    failed = (c.op for c in effect.results.checks[effect.variant] if not c.passed and c.shape in shapes)
    if ops := list(dict.fromkeys(op for op in failed if op in MODEL_OPS)):
        return f"{listed(ops)} {'are' if len(ops) > 1 else 'is'} wrong"
    return "the logits are wrong" if shapes else ""


def _ratio(kernels: KernelTimes) -> str:
    return time_ratio(kernels.before_ms, kernels.after_ms)


def _surprises(effect: Effect) -> Iterator[str]:
    """Yield the clauses that could follow the kernels' speedup, the most telling first."""
    small, large = effect.kernels[0], effect.kernels[-1]
    if wrong := _wrong_ops(effect):
        yield f"{'but' if large.direction > 0 else 'and'} {wrong}"
    if small.direction and small.direction != large.direction:
        yield f"but {_ratio(small)}{at(small.shape)}"
    if regression := effect.regression:
        old, new = regression
        elsewhere = "" if new.shape == large.shape else at(new.shape)
        yield f"but {time_ratio(old.ms, new.ms)} in {noun(new.name)}{elsewhere}"
    is_credited = large.direction > 0 and not (effect.drifts_at(large.shape) or effect.printing)
    whole = effect.speedups.get(large.shape) if is_credited else None
    if whole and whole.verdict == "slower":
        yield f"but the pass is {faster_or_slower(whole)}"
    pair = effect.pair
    if effect.technique and pair and not pair.new.wrong and (remark := effect.technique.remark(pair)):
        surprise = "although" if remark.is_as_promised else "yet"
        yield f"{'and' if remark.is_as_promised == (large.direction > 0) else surprise} {remark.clause}"
    if whole and whole.verdict == "too close to call":
        yield "which the pass does not show"
    if whole and large.ratio > WIDE_GAP * whole.ratio:
        yield f"but only {times(whole.ratio)} in the pass"
    if large.direction > 0 and large.ratio > WIDE_GAP * small.ratio:
        yield f"but {f'only {times(small.ratio)}' if small.direction else 'no faster'}{at(small.shape)}"


def _in_kernels(effect: Effect) -> str:
    large = effect.kernels[-1]
    rival = ""
    if large.direction and (large.was_library or effect.against != BASELINE):
        rival = f" than {'cuBLAS' if large.was_library else effect.against}"
    holds_at_all = len(effect.kernels) == len(effect.results.main_shapes) and not effect.varies_with_shape
    shape = "" if holds_at_all else at(large.shape)
    result = f"{_ratio(large)}{rival} in {large.subject.words}{shape}"
    if large.direction and large.was_library:
        result = f"{large.subject.words.removeprefix('the ')} {_ratio(large)}{rival}{shape}"
    return ", ".join([result, *islice(_surprises(effect), 1)])


def in_the_pass(effect: Effect) -> str:
    *_, (shape, speedup) = effect.speedups.items()
    if speedup.verdict == "too close to call":
        return f"the pass is too close to call{at(shape)}"
    rival = "" if effect.against == BASELINE else f" than {effect.against}'s"
    result = f"the pass is {faster_or_slower(speedup)}{rival}{at(shape)}"
    if shape in effect.printing:
        return f"{result}, mostly because {named(effect.against)} prints"
    return f"{result}, but not in its kernels" if effect.drifts_at(shape) else result


def _is_most_of_the_pass(effect: Effect) -> bool:
    """Return whether it changes many kinds of kernel, with no technique that is meant for some of them."""
    large = effect.kernels[-1]
    is_broad = len(set(map(group_of, large.names))) > MOST_NAMED
    return (
        is_broad
        and not effect.meant_for
        and large.before_ms > large.change.before.ms / 2
        and bool(large.direction)
    )


def result_of(effect: Effect) -> str:
    """Return what follows the variant's name and title. Empty if nothing was compared."""
    if effect.runs_nothing_new:
        return "the pass runs none of its code"
    if lacks_its_technique(effect.narrator, effect.variant):
        return "not found in its build"
    if effect.like_kernels:
        return ", and ".join(filter(None, (marking_result(effect), _wrong_ops(effect))))
    if effect.kernels and not (effect.speedups and _is_most_of_the_pass(effect)):
        return _in_kernels(effect)
    if not effect.speedups and (wrong := _wrong_ops(effect)):
        for old, new in sorted(effect.stand_ins, key=lambda pair: pair[1].ms - pair[0].ms)[:1]:
            if sped_up(old, new):
                fault = "the code is wrong" if new.wrong else wrong
                return f"{noun(new.name)} takes {duration(new.ms)} against {duration(old.ms)}, but {fault}"
        return f"{wrong}, so it gets no speedup"
    if effect.printing and effect.meant_for and (parts := effect.own_parts) and not _wrong_ops(effect):
        subject = subject_of([part.name for part in parts], effect.changes[-1].after)
        time = f"{duration(sum(part.ms for part in parts))}{at(parts[0].shape)}"
        if others := effect.stand_in:
            rival = f" {'than' if others.direction else 'from'} {named(others.pairs[0][0].variant)}"
            if small := effect.reversal:
                result = f"{subject.words.removeprefix('the ')} {_ratio(others)}{rival}{at(others.shape)}"
                return f"{result}, but {'faster' if small.direction > 0 else 'slower'}{at(small.shape)}"
            return f"{_ratio(others)}{rival} in {subject.words}{at(others.shape)}"
        return f"{subject.that('take')} {time}; the pass gains mostly because {named(effect.against)} prints"
    return in_the_pass(effect) if effect.speedups else ""
