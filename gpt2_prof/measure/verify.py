"""Verification as the parent sees it: a crash, a hang or an exit() is named, and costs only a few cases."""

from collections.abc import Sequence
from pathlib import Path

from gpt2_prof.core import InputError, Shape
from gpt2_prof.measure.blame import Crowded, outside_cause
from gpt2_prof.measure.child import run_in_child
from gpt2_prof.measure.jobs import VerifyJob
from gpt2_prof.measure.likely_causes import HANG, cause_of_fault, with_likely_causes
from gpt2_prof.measure.verify_cases import VerifyCase
from gpt2_prof.runs.records import Accuracy, Check
from gpt2_prof.workloads import WORKLOADS


def _is_lost(later: VerifyCase, crashed: Check, timed: Sequence[Shape]) -> bool:
    """Whether a case is not worth another process. A pass that may still run is, since it can be profiled."""
    if later.op not in (crashed.op, *WORKLOADS):
        return False
    if crashed.misaligned:  # the model's own layout may be aligned
        return later.op == crashed.op or later.shape not in timed
    if later.shape == crashed.shape or later.shape not in timed:
        return True
    if crashed.shape.is_ragged:  # the partial tile is then a likelier cause than the size
        return False
    return crashed.shape in timed and later.shape.tokens >= crashed.shape.tokens


def verify(job: VerifyJob, output: Path, timeout_s: float, shares_gpu: bool = False) -> list[Check]:
    """Raises InputError if the trouble lay outside the kernels, since that is no verdict on them."""
    checks: list[Check] = []
    cases = job.cases
    while cases:
        outcome = run_in_child(job.model_copy(update={"cases": cases}), output, timeout_s)
        ending, finished = outcome.ending, outcome.results(Check)
        checks += finished
        if len(finished) == len(cases):
            break
        trouble = outside_cause("verification", ending)
        if trouble or not outcome.in_kernels:
            may_pass = trouble and (shares_gpu or not isinstance(trouble, Crowded))
            if not (may_pass or all(check.passed for check in checks)):
                break  # the kernels have already failed, and another try would end the same way
            advice = "`gpt2prof doctor` checks the set-up"
            raise trouble or InputError(f"verification {ending.describe()}; {advice}")
        case = cases[len(finished)]
        if ending.status is None:
            problem, cause = f"it hangs: no result after {timeout_s:g} s", HANG
        else:
            problem = f"the process {ending.describe()}"
            cause = cause_of_fault(problem)
        crashed = case.result(Accuracy(passed=False, problem=problem, cause=cause))
        checks.append(crashed)
        cases = [later for later in cases[len(finished) + 1 :] if not _is_lost(later, crashed, job.timed)]
    return with_likely_causes(checks)
