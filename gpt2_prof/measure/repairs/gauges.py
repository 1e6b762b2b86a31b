"""Reading a kept repair's gauge before and after, and the time of each part of its pass."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.processes import seconds_to_deadline
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.measure.repairs.gains import Heat
from gpt2_prof.measure.repairs.plan import EditedCopy, Repair
from gpt2_prof.measure.repairs.scratch_run import ScratchRun
from gpt2_prof.ops import MATMULS, OP_OF_PART
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.runs.trials import TOGETHER, GaugeMove, RepairedPart, RepairTrial
from gpt2_prof.workloads.forward import FORWARD


def _profile(results: Results, variant: str, case: Scenario) -> Profile | None:
    own = results if case.phase == FORWARD else results.generation.get(case.phase)
    return own.profiles.get((variant, case.shape)) if own else None


def _where_to_read(repair: Repair, results: Results) -> Scenario | None:
    """Return the first scenario at which the run shows the fault. The shortest costs least to profile."""
    if not (gauge := repair.candidate.gauge) or repair.record.state(gauge.needs) != "passed":
        return None
    profiles = ((case, _profile(results, repair.record.name, case)) for case in repair.scenarios)
    return next((case for case, profile in profiles if profile and gauge.read(profile)), None)


def _site(repair: Repair) -> str | None:
    """Return the one call that ncu has to profile, if the problem names one."""
    problem = repair.candidate.problem
    if not isinstance(problem, KernelProblem) or (part := problem.part.name) not in OP_OF_PART:
        return None
    return part if part in MATMULS else OP_OF_PART[part].name


def _with_counters_like(profile: Profile, other: Profile) -> Profile:
    """Return the profile with counters only for the parts that have them in the other."""
    counted = {name for name, part in other.parts.items() if part.counters}
    parts = {name: p if name in counted else replace(p, counters=None) for name, p in profile.parts.items()}
    return replace(profile, parts=parts)


def _move(repair: Repair, case: Scenario, before: Profile | None, after: Profile | None) -> GaugeMove | None:
    if not ((gauge := repair.candidate.gauge) and before and after):
        return None
    if gauge.needs == "nsys":  # the two sides' timings may be from different heats
        before, after = (replace(side, timed_ms=None) for side in (before, after))
    old, new = gauge.read(_with_counters_like(before, after)), gauge.read(after)
    if old is None or new is None:
        return None
    texts = {"before_text": gauge.write(old), "after_text": gauge.write(new)}
    return GaugeMove(label=gauge.label, shape=case.shape, before=old, after=new, **texts)


def _parts(case: Scenario, before: Profile | None, after: Profile | None) -> Iterator[RepairedPart]:
    if case.phase == FORWARD and before and after and before.parts.keys() == after.parts.keys():
        for name, part in after.parts.items():
            if (before_ms := before.parts[name].ms) and part.ms:
                yield RepairedPart(name=name, shape=case.shape, before_ms=before_ms, after_ms=part.ms)


def examine(
    scratch: ScratchRun,
    results: Results,
    kept: Mapping[EditedCopy, RepairTrial],
    whole: Mapping[EditedCopy, Collection[Scenario]],
) -> None:
    """Fill in the trials' gauges, and for the copies in `whole` their parts at those scenarios.

    A gauge from ncu is a count, so the run's own stands for the unedited variant. Any other is read anew.
    """
    gauged = {
        copy: (case, gauge.needs)
        for copy, trial in kept.items()
        if trial.kind != TOGETHER and (gauge := copy.repair.candidate.gauge)
        if (case := _where_to_read(copy.repair, results))
    }
    wanted = {copy: {*whole.get(copy, ()), *gauged.get(copy, ())[:1]} for copy in kept}
    wanted = {c: cases for c, cases in wanted.items() if cases and c.repair.record.state("nsys") == "passed"}
    scratch.build(list(wanted))
    heat = Heat(scratch, wanted)
    traced = heat.measure("nsys", wanted)

    def needing(step: str) -> dict[EditedCopy, list[Scenario]]:
        return {copy: [case] for copy, (case, needs) in gauged.items() if needs == step and copy in traced}

    timed, counted = heat.measure("timing", needing("timing")), needing("ncu")
    sites = {scratch.copy(copy): _site(copy.repair) for copy in counted}
    scratch.measure("ncu", {scratch.copy(copy): cases for copy, cases in counted.items()}, sites)
    in_time = seconds_to_deadline() > 0
    found = load_results(scratch.run) if traced else results
    for copy in traced:
        trial, (old, new) = kept[copy], heat.sides(copy)
        sides = {case: [_profile(found, side.name, case) for side in (old, new)] for case in wanted[copy]}
        trial.parts = [part for case in whole.get(copy, ()) for part in _parts(case, *sides[case])]
        if copy in gauged:
            case, needs = gauged[copy]
            before = _profile(results, copy.variant, case) if needs == "ncu" else sides[case][0]
            if needs != "timing" or copy in timed:
                trial.gauge = _move(copy.repair, case, before, sides[case][1])
    for copy, trial in kept.items():
        trial.examined = in_time or copy not in wanted or bool(trial.gauge)
