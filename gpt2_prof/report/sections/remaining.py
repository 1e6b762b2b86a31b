"""What explains most of the time that a variant's kernels still take."""

from collections.abc import Sequence
from operator import attrgetter

from gpt2_prof.analysis.factors import factors_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.core.units import duration, number, times
from gpt2_prof.core.words import at, capital, named, sentences
from gpt2_prof.diagnoses.lines import first_line
from gpt2_prof.diagnoses.slowdown import KernelProblem, Slowdown
from gpt2_prof.diagnoses.speed.at_floor import AtFloor
from gpt2_prof.diagnoses.time_lost import limiter_of, notable_faults
from gpt2_prof.diagnoses.tried import is_refuted, measured_ms
from gpt2_prof.ops import noun
from gpt2_prof.report.sections.effect import Effect, KernelTimes
from gpt2_prof.report.trials import all_repairs

MAIN_SHARE = 0.15  # of the changed kernels' time, for a fault to be told in place of their limiter
SMALL_GAIN = 1.5


def _cost(fault: Slowdown) -> float:
    return measured_ms(fault) or fault.ms


def _is_discussed(effect: Effect, part: PartProfile) -> bool:
    """A technique that suits any kernel is about those whose times were given."""
    if effect.technique and effect.kernels and not effect.meant_for:
        return part.name in effect.kernels[-1].names
    return effect.is_about(part.name)


def _faults(effect: Effect) -> list[Slowdown]:
    """Return the faults of the technique's kernels and of the host that are yet to be told."""
    narrator = effect.narrator
    return [
        fault
        for fault in notable_faults(effect.results, effect.variant)
        if not (is_refuted(fault) or narrator.is_a_finding(fault) or narrator.is_told(fault))
        if not fault.parts or any(_is_discussed(effect, part) for part in fault.parts)
    ]


def _in_part(effect: Effect, fault: Slowdown) -> str:
    """Name the part that a fault's evidence is from, unless the table is of that part."""
    if not (isinstance(fault, KernelProblem) and fault.in_main_kernel):
        return ""
    if fault.part.is_side_kernel:
        return f" in `{fault.case.kernel}`"
    return "" if effect.pair and effect.pair.new.name == fault.part.name else f" in {noun(fault.part.name)}"


def _small_gain(effect: Effect, fault: Slowdown) -> KernelTimes | None:
    """Return the kernels' times if they gain little, and lose more than that to this fault."""
    own = effect.kernels[-1] if effect.kernels else effect.stand_in
    if not (own and own.direction > 0 and own.ratio < SMALL_GAIN and fault.profile.shape == own.shape):
        return None
    is_theirs = fault.parts and all(part.name in own.names for part in fault.parts)
    return own if is_theirs and _cost(fault) > own.before_ms - own.after_ms else None


def _loss(effect: Effect, fault: Slowdown, is_further: bool = False, follows_the_pass: bool = False) -> str:
    """Tell a fault and its price, by a trial where there was one. A shared one has its evidence once."""
    narrator, line = effect.narrator, first_line(fault.spots, fault.case.source)
    narrator.tell(fault)
    price = "time" if measured_ms(fault) else fault.price
    loses = f"loses {price}{effect.at(fault.profile.shape)} to"
    if (first := narrator.first_with(fault.topic, fault.variant)) != fault.variant:
        return sentences(
            f"As in {named(first)}, the pass {loses} {fault.name}{line}.", narrator.repair(fault)
        )
    cause = fault.with_evidence(_in_part(effect, fault) + line)
    goes, lost = f"goes to {cause}", f"is lost to {cause}"
    if measured_ms(fault):
        text = f"The pass {'also ' if is_further else ''}{loses} {cause}"
    elif effect.changes and fault.profile.shape != effect.changes[-1].shape:
        shape, whole = at(fault.profile.shape).strip(), duration(fault.profile.pass_ms)
        is_known = fault.profile.timed_ms and fault.profile.right
        text = f"{capital(shape)}{f', where the pass takes {whole}' if is_known else ''}, {price} {lost}"
    elif is_further:
        text = f"{capital(price)} more{effect.at(fault.profile.shape)} {goes}"
    elif own := _small_gain(effect, fault):
        text = f"{capital(own.subject.that('gain'))} so little because {price} still {goes}"
    elif follows_the_pass:
        text = f"{capital(price)}{effect.at(fault.profile.shape)} {lost}"
    else:
        text = f"The pass {loses} {cause}"
    return sentences(f"{text}.", narrator.repair(fault))


def _limit(effect: Effect, part: PartProfile) -> str | None:
    """Say how far a part is from its floor, and why."""
    narrator, subject = effect.narrator, capital(noun(part.name)) + effect.at(part.shape)
    if not (limiter := limiter_of(part, effect.results)) or narrator.is_a_finding(limiter):
        return None
    if isinstance(limiter, AtFloor):
        return f"{subject} {limiter.predicate('now bound')}."
    if not narrator.tell(limiter):
        return None
    time = f"{times(1 / part.of_floor)} its floor" if part.of_floor else duration(part.ms)
    line = "" if part.in_library else first_line(limiter.spots, limiter.case.source)
    return sentences(f"{subject}{line} still takes {time}{limiter.reason}", narrator.repair(limiter))


def _gap(effect: Effect, fault: Slowdown) -> str | None:
    """Say how far the technique's costliest kernel is from its floor, if it has this fault."""
    part = max(
        (new for times in effect.kernels[-1:] for _, new in times.pairs), key=attrgetter("ms"), default=None
    )
    if not (part and part.name in (own.name for own in fault.parts) and (factors := factors_of(part))):
        return None
    takes = "still takes" if effect.kernels[-1].direction > 0 else "takes"
    is_drawn = effect.pair and effect.pair.new.name == part.name
    cited = " @{factors}" if is_drawn and effect.narrator.first_time("factors") else ""
    return f"Under ncu, {noun(part.name)} {takes} {number(factors.gap, 2)}× its floor{cited}."


def _next_fault(faults: Sequence[Slowdown], told: Sequence[Slowdown]) -> Slowdown | None:
    """Prefer one whose repair was measured, and then one in another kernel. Estimates in one overlap."""
    kernels = {part.main.kernel for fault in told for part in fault.parts}

    def rank(fault: Slowdown) -> tuple[bool, bool, float]:
        return bool(measured_ms(fault)), kernels.isdisjoint(p.main.kernel for p in fault.parts), _cost(fault)

    return max(faults, key=rank, default=None)


def _main_cause(effect: Effect, follows_the_pass: bool) -> tuple[str | None, list[Slowdown]]:
    """Tell the costliest fault, or if that is slight, what limits the kernel furthest from its floor."""
    parts = [part for part in effect.own_parts if _is_discussed(effect, part)]
    if not effect.changes:
        parts = [part for own in effect.results.main_profiles(effect.variant)[-1:] for part in own.by_cost]
    if fault := max(_faults(effect), key=_cost, default=None):
        # One on the host is set against all kernels.
        whole_ms = fault.profile.ms_of(part.name for part in parts) if fault.parts else fault.profile.ms
        if _cost(fault) >= MAIN_SHARE * whole_ms:
            gap = None if effect.is_brief else _gap(effect, fault)
            return sentences(gap, _loss(effect, fault, follows_the_pass=follows_the_pass and not gap)), [
                fault
            ]
    # Where nothing was gained, the technique's paragraph has said what holds the kernel back.
    if not parts or (effect.technique and effect.kernels and not effect.kernels[-1].direction):
        return None, []
    return _limit(effect, max(parts, key=lambda part: part.above_floor_ms)), []


def what_remains(effect: Effect, follows_the_pass: bool) -> str:
    """Tell the main cause of the remaining time, and another if there is room or its repair was measured.

    `follows_the_pass` says that the sentence before has the pass as its only subject.
    """
    main, told = _main_cause(effect, follows_the_pass)
    has_room = not (effect.is_brief or effect.regression or effect.narrator.defects[effect.variant])
    timed = {name for times in effect.kernels for name in times.names}
    is_aside = timed and any(timed.isdisjoint(part.name for part in fault.parts) for fault in told)
    more = None
    if (fault := _next_fault(_faults(effect), told)) and (
        has_room or measured_ms(fault) or not main or (is_aside and not effect.is_brief)
    ):
        more = _loss(effect, fault, is_further=any(own.profile.shape == fault.profile.shape for own in told))
    return sentences(main, more, all_repairs(effect.results, effect.variant))
