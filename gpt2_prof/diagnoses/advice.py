"""What a team should fix before handing in: first what loses marks, then what loses time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import new_failures
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses import correctness, speed
from gpt2_prof.diagnoses.account import account_of
from gpt2_prof.diagnoses.problem import Problem, Urgency, VariantCase, VariantProblem, kinds_in
from gpt2_prof.diagnoses.slowdown import KernelProblem, Slowdown
from gpt2_prof.diagnoses.time_lost import faults_beside_the_pass, limiter_of, own_faults
from gpt2_prof.workspace.assignment import Assignment

WORTH_A_LOOK = 0.05  # of a pass, above the floor, for a kernel without any fault


def _of_variant(case: VariantCase, assignment: Assignment) -> list[VariantProblem]:
    kinds = *kinds_in(speed, VariantProblem), *kinds_in(correctness, VariantProblem)
    found = [problem for kind in kinds for problem in kind.detect(case, assignment)]
    if new_failures(case.results, case.variant):  # the team never wrote this stack; FailedStack tells of it
        found = [problem for problem in found if not problem.is_defect]
    kept = (problem for problem in found if not problem.is_symptom(found))
    return sorted(kept, key=lambda problem: (problem.urgency, problem.step is None))


def defects_of(results: Results, assignment: Assignment) -> dict[str, list[VariantProblem]]:
    """Return what fails each variant. A defect that several share is listed under the first."""
    cases = (VariantCase(results, record) for record in results.manifest.variants)
    found = (p for case in cases for p in _of_variant(case, assignment) if p.is_defect)
    return grouped((same[0] for same in grouped(found, lambda p: p.topic).values()), lambda p: p.variant)


def _worth_repairing(case: VariantCase) -> list[Slowdown]:
    """One remark is enough for a kernel that an overlay replaces, one for a grid, and one for the loads and
    stores of a kernel beside the main one.
    """

    def subject(fault: Slowdown) -> object:
        whole_kernel = isinstance(fault, KernelProblem) and (fault.replaced_in or fault.in_grid)
        if whole_kernel:
            return fault.parts[0].main.kernel
        is_beside = isinstance(fault, KernelProblem) and fault.part.is_side_kernel
        return (type(fault), fault.parts[0].main.kernel) if is_beside else fault.topic

    faults = *own_faults(case.results, case.variant), *faults_beside_the_pass(case.results, case.variant)
    worthwhile = (fault for fault in faults if fault.is_worth_repairing)
    return [same[0] for same in grouped(worthwhile, subject).values()]


def _far_from_floor(case: VariantCase) -> Iterator[KernelProblem]:
    """Yield the limits of a variant's own kernels that are far from their floors without any fault."""
    for change in changes_of(case.results, case.variant)[-1:] if case.variant != BASELINE else ():
        parts = sorted(change.after.among(change.touched), key=lambda part: -part.above_floor_ms)
        for same in grouped(parts, lambda part: part.main.kernel).values():
            far = sum(part.above_floor_ms for part in same) >= WORTH_A_LOOK * change.after.pass_ms
            limit = limiter_of(same[0], case.results) if far and same[0].of_floor else None
            if limit and not limit.is_fault and limit.repair:
                yield limit


def _with_accounts(problems: Iterable[Problem]) -> Iterator[Problem]:
    """Give the whole of a kernel's time with the first of its problems."""
    told = set()
    for problem in problems:
        account = None
        if isinstance(problem, KernelProblem) and problem.in_main_kernel:
            subject = problem.variant, problem.case.kernel
            account = subject not in told and account_of(problem.part, problem.case.results)
            told.add(subject)
        yield replace(problem, remarks=(account, *problem.remarks)) if account else problem


def advise(results: Results, assignment: Assignment, more: Sequence[Problem] = ()) -> list[Problem]:
    """Return a run's problems, the most urgent first. One that several variants inherit is given once."""
    found: list[Problem] = [defect for own in defects_of(results, assignment).values() for defect in own]
    for case in (VariantCase(results, record) for record in results.manifest.variants):
        timed = [] if case.repeats_overlays else [*_worth_repairing(case), *_far_from_floor(case)]
        others = _of_variant(case, assignment)
        found += [*timed, *(p for p in others if not (p.is_defect or p.is_symptom(timed)))]
    alike = grouped(found, lambda p: id(p) if p.urgency is Urgency.TIME else (p.place, p.advice))
    merged = [
        replace(first, remarks=(f"The same holds for {listed(p.variant for p in rest)}.",)) if rest else first
        for first, *rest in alike.values()
    ]
    ranked = sorted([*merged, *more], key=lambda p: (p.urgency, p.saving_ms is None, -(p.saving_ms or 0)))
    return list(_with_accounts(ranked))
