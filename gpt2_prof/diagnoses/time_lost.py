"""Running the diagnoses of speed/ on a part, a pass or a variant, and choosing among what they find."""

import math
from collections.abc import Iterable
from dataclasses import replace

from gpt2_prof.analysis.changes import change_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.diagnoses import speed
from gpt2_prof.diagnoses.cases import PartCase, PassCase
from gpt2_prof.diagnoses.problem import kinds_in
from gpt2_prof.diagnoses.slowdown import HostProblem, KernelProblem, Slowdown
from gpt2_prof.diagnoses.speed.helper_kernels import HelperPasses
from gpt2_prof.diagnoses.speed.printing import Printing
from gpt2_prof.workloads.generate import PREFILL

NOTABLE = 0.02  # of a pass
LIMITING = 0.15  # the weight from which a problem can be called a kernel's limiter
DECISIVE = 0.5  # the weight from which a fault goes before the limits that any kernel may meet
SLIGHT = 0.02  # the weight below which even a simple fault is left out


def _detected(case: PartCase, in_main_kernel: bool) -> list[KernelProblem]:
    """The case is kept with its problems, so that no other object can take its part's or pass's identity."""
    key, known = (id(case.profile), id(case.part), in_main_kernel), case.results.diagnosed
    if key not in known:
        kinds = (kind for kind in kinds_in(speed, KernelProblem) if kind.in_main_kernel == in_main_kernel)
        fitting = (kind for kind in kinds if kind.in_any_kernel or not case.part.is_side_kernel)
        known[key] = case, [found for kind in fitting for found in kind.detect(case)]
    return list(known[key][1])


def _within_its_factors(problem: KernelProblem) -> KernelProblem:
    """A fault can't cost more than all the factors that it may be the reason for."""
    if not (problem.is_fault and problem.case.factors):
        return problem
    return replace(problem, weight=min(problem.weight, problem.case.share_of(*problem.explains)))


def _of_main_kernel(case: PartCase) -> list[KernelProblem]:
    alone = replace(case, part=case.part.alone)
    found = list(map(_within_its_factors, _detected(alone, in_main_kernel=True)))
    kept = [p for p in found if p.weight >= (SLIGHT if p.is_simple else LIMITING)]
    shown = [p for p in kept if not any(other is not p and other.hides(p) for other in kept)]
    faults_lead = any(problem.is_fault and problem.weight >= DECISIVE for problem in shown)
    return sorted(shown, key=lambda p: (faults_lead and not p.is_fault, -p.stake, not p.is_fault, -p.weight))


def diagnose(part: PartProfile, results: Results) -> list[KernelProblem]:
    """Return what holds back a part's main kernel: first the reason for its largest factor."""
    return _of_main_kernel(PartCase.of(results, part))


def limiter_of(part: PartProfile, results: Results) -> KernelProblem | None:
    """Return the one answer to what holds a part back, wherever that is asked."""
    return next((problem for problem in diagnose(part, results) if problem.weight >= LIMITING), None)


def is_held_by_printing(part: PartProfile, results: Results) -> bool:
    return isinstance(limiter_of(part, results), Printing)


def host_problems(profile: Profile, results: Results) -> list[HostProblem]:
    """Return the reasons for a pass's idle time, the faults first."""
    case = PassCase(results, profile)
    found = (problem for kind in kinds_in(speed, HostProblem) for problem in kind.detect(case))
    return sorted(found, key=lambda problem: (not problem.is_fault, -problem.weight))


def host_limiter(profile: Profile, results: Results) -> HostProblem | None:
    """Return the main reason that the GPU sits idle between launches, if it does."""
    traced = profile.timeline and profile.timeline.api_calls
    return next((p for p in host_problems(profile, results) if traced and p.weight >= p.least_weight), None)


def _faults_of_part(case: PartCase) -> list[KernelProblem]:
    beside = (replace(case, part=kernel) for kernel in case.part.side_kernels if not kernel.in_library)
    found = (
        *_of_main_kernel(case),
        *_detected(case, in_main_kernel=False),
        *(problem for side in beside for problem in _of_main_kernel(side)),
    )
    return [p for p in found if p.is_fault and (p.is_within_reach or not p.is_simple)]


def simple_faults(part: PartProfile, results: Results) -> list[KernelProblem]:
    """Return the faults of a part that a few lines would repair."""
    return [fault for fault in _faults_of_part(PartCase.of(results, part)) if fault.is_simple]


def after_repairs_ms(part: PartProfile, results: Results) -> float:
    """Return what would be left of a part's time without its simple faults."""
    faults = simple_faults(part, results)
    needless = [fault for fault in faults if isinstance(fault, HelperPasses)]
    gone = {kernel for fault in needless for kernel in fault.kernels}
    rest = (fault for fault in faults if not (isinstance(fault, HelperPasses) or fault.case.kernel in gone))
    left = part.ms - sum(fault.part_ms for fault in needless)
    for same in grouped(rest, lambda fault: fault.case.kernel).values():
        ms = max(fault.part.kernel_ms for fault in same)
        left -= ms * (1 - math.prod(1 - fault.part_ms / ms for fault in same))
    return left


def faults_in(profile: Profile, results: Results) -> list[Slowdown]:
    """Return a pass's faults. One in a kernel that several parts run is given once, with its whole cost."""
    cases = (PartCase(results, profile, part) for part in profile.parts.values())
    found = sorted((fault for case in cases for fault in _faults_of_part(case)), key=lambda f: -f.part_ms)
    by_topic = grouped(found, lambda fault: fault.topic).values()
    on_host = (problem for problem in host_problems(profile, results) if problem.is_fault)
    return [*on_host, *(replace(costliest, elsewhere=others) for costliest, *others in by_topic)]


def _is_own(fault: Slowdown, results: Results) -> bool:
    """Return whether the variant's own overlays brought the fault in."""
    if fault.variant == BASELINE:
        return True
    change = change_of(results, fault.variant, fault.profile.shape)
    in_changed_part = bool(change and any(part.name in change.touched for part in fault.parts))
    if not all(fault.case.source.is_inherited(spot.place) for spot in fault.spots):
        # An overlay's file may hold the baseline's kernel unchanged.
        return in_changed_part or not (change and fault.parts)
    if change and not fault.parts:
        return all(earlier.topic != fault.topic for earlier in host_problems(change.before, results))
    return in_changed_part if change else not fault.spots


def _each_once(found: Iterable[Slowdown]) -> list[Slowdown]:
    """Take each fault at the shape where it costs most. Among those that are close, where it weighs most."""
    chosen = []
    for at_shapes in grouped(found, lambda fault: fault.topic).values():
        most = max(fault.ms for fault in at_shapes)
        chosen.append(max((f for f in at_shapes if f.ms >= 0.9 * most), key=lambda fault: fault.share))
    return sorted((fault for fault in chosen if not fault.is_symptom(chosen)), key=lambda fault: -fault.ms)


def own_faults(results: Results, variant: str) -> list[Slowdown]:
    """Return the faults that a variant adds to the pass, the costliest first."""
    found = (fault for profile in results.main_profiles(variant) for fault in faults_in(profile, results))
    return _each_once(fault for fault in found if _is_own(fault, results))


def faults_beside_the_pass(results: Results, variant: str) -> list[Slowdown]:
    """Return the faults in a variant's own lines that only its prefill, its decoding or its window shows."""
    phases = [*results.generation.values()] if results.manifest.record(variant).has_cache else []
    phases += [results.window] if results.window else []
    found = [
        fault for phase in phases for own in phase.profiles_of(variant) for fault in faults_in(own, phase)
    ]
    if not found:
        return []
    in_pass = {fault.topic for own in results.main_profiles(variant) for fault in faults_in(own, results)}
    source = results.sources[variant]
    return _each_once(
        fault
        for fault in found
        if fault.topic not in in_pass and not all(source.is_inherited(spot.place) for spot in fault.spots)
        if fault.parts or fault.profile.phase != PREFILL  # which may allocate the cache
    )


def notable_faults(results: Results, variant: str) -> list[Slowdown]:
    """Return those of a variant's own faults that a report names."""
    return [fault for fault in own_faults(results, variant) if fault.share >= NOTABLE or fault.is_oversight]
