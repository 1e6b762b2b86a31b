"""What a variant loses time to: each cause once, with its lines and an estimate of its cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis import causes
from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.diagnosis import diagnose, host_calls
from gpt2_prof.analysis.locating import Spot, locate, locate_host_call
from gpt2_prof.analysis.profile import HelperKernel, PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.work import Arithmetic

NOTABLE = 0.02  # of a pass


@dataclass(frozen=True)
class Flaw:
    """One cause in one kernel, added up over the parts that run that kernel."""

    cause: Diagnosis  # as the costliest of the parts shows it
    profile: Profile
    parts: Sequence[PartProfile]  # costliest first; none for the host
    ms: float
    spots: Sequence[Spot]

    @property
    def share(self) -> float:
        return self.ms / self.profile.pass_ms

    @property
    def is_slip(self) -> bool:
        """No design calls for it, so it is worth naming even while slower kernels hide its cost."""
        slips = causes.Printing | causes.DoublePrecision | causes.RepeatedWeightWork | causes.HostCalls
        return isinstance(self.cause, slips)

    @property
    def topic(self) -> tuple[object, ...]:
        return topic_of(self.cause, self.parts[0] if self.parts else None)


def topic_of(cause: Diagnosis, part: PartProfile | None) -> tuple[object, ...]:
    """Equal for two diagnoses that a reader would call the same."""
    match cause:
        case causes.HostCalls():
            return type(cause), cause.work.call
        case causes.PlainFp32Library() | causes.RepeatedWeightWork() | causes.HelperPasses():
            return (type(cause),)
    kernel = part and ("library" if part.in_library else part.main.kernel)
    return type(cause), kernel, cause.access if isinstance(cause, causes.Uncoalesced) else None


def _works_on_weights(helper: HelperKernel, part: PartProfile, results: Results) -> bool:
    """It takes as long for few tokens as for many; or, with one shape, its threads cover the weights."""
    config, shape = helper.config, part.shape
    if not shape or not (dims := results.manifest.settings.model.matmuls.get(part.name)):
        return False
    for other in results.main_profiles(part.variant):
        if other.shape and max(other.shape.tokens / shape.tokens, shape.tokens / other.shape.tokens) >= 4:
            twins = (one for twin in other.among([part.name]) for one in twin.helpers if one.config == config)
            return bool(config.blocks) and any(0.67 < one.ms / helper.ms < 1.5 for one in twins)
    threads = (config.blocks or 0) * (config.threads or 0)
    sizes = math.prod(dims), *(shape.tokens * side for side in dims)
    weights, *activations = (threads > 0 and size / threads in (1, 2, 4, 8) for size in sizes)
    return weights and not any(activations)


def _costs(part: PartProfile, results: Results) -> Iterator[tuple[Diagnosis, float]]:
    room = max(0, part.kernel_ms - (part.floor_ms or 0))
    for diagnosis in diagnose(part, results):
        # A team can change how often it calls cuBLAS, but no line inside it.
        beyond_repair = part.in_library and diagnosis.plain and not isinstance(diagnosis, causes.ManyLaunches)
        if diagnosis.fault and not beyond_repair:
            yield diagnosis, min(room, diagnosis.weight * part.kernel_ms)
    for on_weights, helpers in grouped(
        part.own_helpers, lambda h: _works_on_weights(h, part, results)
    ).items():
        ms, kernels = sum(h.ms for h in helpers), tuple(dict.fromkeys(h.config.kernel for h in helpers))
        yield (causes.RepeatedWeightWork if on_weights else causes.HelperPasses)(ms / part.ms, kernels), ms
    ceilings = results.ceilings
    if part.in_library and part.arithmetic is Arithmetic.FP32 and ceilings and ceilings.tf32 and part.work:
        floor = ceilings.floor_ms(part.work, Arithmetic.TF32) or 0
        kept = floor / (ceilings.floor_ms(part.work, Arithmetic.FP32) or 1)  # at the same share of the floor
        yield causes.PlainFp32Library(1 - kept, ceilings.tf32 / ceilings.fp32), part.kernel_ms * (1 - kept)


def plain_costs(part: PartProfile, results: Results) -> list[tuple[Diagnosis, float]]:
    return [(cause, ms) for cause, ms in _costs(part, results) if cause.plain]


def after_repairs_ms(part: PartProfile, results: Results) -> float:
    """What would be left of the part once its plain flaws are repaired."""
    costs = grouped(plain_costs(part, results), lambda cost: isinstance(cost[0], causes.RepeatedWeightWork))
    kept = math.prod(1 - ms / part.kernel_ms for _, ms in costs[False])
    return part.ms - sum(ms for _, ms in costs[True]) - part.kernel_ms * (1 - kept)


def flaws_at(results: Results, profile: Profile) -> list[Flaw]:
    source = results.sources[profile.variant]
    flaws = [
        Flaw(one, profile, (), one.idle_ms, locate_host_call(one.work, source)) for one in host_calls(profile)
    ]
    costs = [(ms, cause, part) for part in profile.parts.values() for cause, ms in _costs(part, results)]
    costs.sort(key=lambda cost: -cost[0])
    for same in grouped(costs, lambda cost: topic_of(*cost[1:])).values():
        _, cause, part = same[0]
        spots = locate(cause, part, source)
        if not any(spot.measure for spot in spots):  # each op has a call or a launch of its own
            spots = list(dict.fromkeys(spot for _, one, where in same for spot in locate(one, where, source)))
        ms = profile.within_pass(sum(cost[0] for cost in same))
        flaws.append(Flaw(cause, profile, [cost[2] for cost in same], ms, spots))
    return flaws


def _is_own(flaw: Flaw, results: Results) -> bool:
    """Whether the variant's own overlays brought it in."""
    variant, shape = flaw.profile.variant, flaw.profile.shape
    source, change = results.sources[variant], change_of(results, variant, shape)
    if variant == BASELINE:
        return True
    if flaw.spots and not all(source.is_inherited(spot.place) for spot in flaw.spots):
        # An overlay's file may hold the baseline's kernel unchanged.
        return not (change and flaw.parts) or any(part.name in change.touched for part in flaw.parts)
    if change and isinstance(flaw.cause, causes.HostCalls):
        return all(one.work.call != flaw.cause.work.call for one in host_calls(change.before))
    return any(part.name in change.touched for part in flaw.parts) if change else not flaw.spots


def _is_symptom(flaw: Flaw, flaws: Sequence[Flaw]) -> bool:
    """Excess traffic on the very lines whose accesses are uncoalesced has the same repair."""
    scattered = (one for one in flaws if isinstance(one.cause, causes.Uncoalesced) and one.ms >= flaw.ms)
    places = {spot.place for one in scattered for spot in one.spots if spot.measure}
    own = {spot.place for spot in flaw.spots}
    return isinstance(flaw.cause, causes.ExcessTraffic) and bool(own) and own <= places


def flaws_of(results: Results, variant: str) -> list[Flaw]:
    """Its own, costliest first. Each is taken at the shape where it costs most, or else weighs most."""
    found = (flaw for profile in results.main_profiles(variant) for flaw in flaws_at(results, profile))
    own, chosen = (flaw for flaw in found if _is_own(flaw, results)), []
    for cases in grouped(own, lambda flaw: flaw.topic).values():
        most = max(case.ms for case in cases)
        chosen.append(max((case for case in cases if case.ms >= 0.9 * most), key=lambda case: case.share))
    return sorted((flaw for flaw in chosen if not _is_symptom(flaw, chosen)), key=lambda flaw: -flaw.ms)


def notable_flaws(results: Results, variant: str) -> list[Flaw]:
    """Those that a report tells."""
    return [flaw for flaw in flaws_of(results, variant) if flaw.share >= NOTABLE or flaw.is_slip]
