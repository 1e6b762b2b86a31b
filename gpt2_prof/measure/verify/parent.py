"""Verifying in child processes: a crash, a hang or an exit() is named, and costs only a few cases."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.files import last_lines
from gpt2_prof.core.processes import KEPT_BYTES
from gpt2_prof.measure.engine.blame import NeedsGpuAlone, outside_cause
from gpt2_prof.measure.engine.child import run_in_child
from gpt2_prof.measure.engine.jobs import CallRequest, Starting, VerifyJob
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.inheritance import RightOp
from gpt2_prof.measure.verify.likely_causes import HANG, PRINTING, cause_of_crash
from gpt2_prof.measure.verify.scan import Scanner
from gpt2_prof.measure.verify.summary import summarised
from gpt2_prof.runs.checks import Accuracy, BareCall, Check, Fault, Symptom, Verification, Visit
from gpt2_prof.workloads import WORKLOADS


def _is_lost(later: VerifyCase, crashed: Check, timed: Sequence[Shape]) -> bool:
    """Whether to drop a later case after a crash. A pass that may still run is kept, to be profiled."""
    if later.hard or later.op not in (crashed.op, *WORKLOADS):  # a hard case goes by the easier ones
        return False
    if crashed.misaligned:  # the model's own layout may be aligned
        return later.op == crashed.op or later.shape not in timed
    if later.shape == crashed.shape or later.shape not in timed:
        return True
    if crashed.shape.is_ragged:  # the partial tile is then a likelier cause than the size
        return False
    return crashed.shape in timed and later.shape.tokens >= crashed.shape.tokens


def verify(
    job: VerifyJob,
    output: Path,
    timeout_s: float,
    shares_gpu: bool = False,
    profiled: Sequence[CallRequest] = (),
    known: Collection[RightOp] = (),
    keep: Callable[[list[Check], list[Visit]], object] = lambda *_: None,
) -> Verification:
    """Verify the job's cases in a child process, and start another after each crash or hang.

    Raises InputError if the trouble lay outside the kernels, since that is no verdict on them.
    The job's own `calls` are for the sanitizers. The `known` ops' cases are not run again, and `keep` is
    given every check and visit, of which the record has few.
    """
    checks = [check for op in known for check in op.checks]
    calls: list[BareCall] = []
    visits = [visit for op in known for visit in op.visits]
    cases, cublas = job.cases, None
    while True:  # even if every case is known, a process has to lay out the calls
        printed_before = output.stat().st_size if output.exists() else 0
        rest = {"cases": cases, "done": checks, "calls": [*job.calls, *profiled][len(calls) :]}
        outcome = run_in_child(job.model_copy(update=rest), output, timeout_s)
        calls += outcome.results(BareCall)
        visits += outcome.results(Visit)
        ending, cublas = outcome.ending, next(iter(outcome.results(Cublas)), cublas)
        checks += outcome.results(Check)
        if outcome.reached("done"):
            break
        trouble = outside_cause("verification", ending)
        if trouble or not outcome.in_kernels:
            may_pass = trouble and (shares_gpu or not isinstance(trouble, NeedsGpuAlone))
            if not (may_pass or all(check.passed for check in checks)):
                break  # the kernels have already failed, and another try would end the same way
            raise trouble or InputError(
                f"verification {ending.describe()}; `gpt2prof doctor` checks the set-up"
            )
        if ending.status is None:
            if shares_gpu:
                raise NeedsGpuAlone("a call took too long")
            flooded = output.stat().st_size - printed_before > KEPT_BYTES
            fault = Fault(
                f"it hangs: no result after {timeout_s:g} s", Symptom.HANG, PRINTING if flooded else HANG
            )
        else:
            cause = cause_of_crash(last_lines(ending.tail))
            fault = Fault(f"the process {ending.describe()}", Symptom.CRASH, cause)
        case = outcome.results(Starting)[-1].case
        checks.append(crashed := case.result(Accuracy(passed=False).fail(fault)))
        later = cases[cases.index(case) + 1 :] if case in cases else []
        cases = [other for other in later if not _is_lost(other, crashed, job.timed)]
        if not (any(c.is_due(checks) for c in cases) or next(Scanner.cases_after(job.scan, checks), None)):
            break
    keep(checks, visits)
    verification = summarised(checks, visits, job.scan)
    verification.cublas = cublas
    verification.sanitized_calls, verification.profiled_calls = (
        calls[: len(job.calls)],
        calls[len(job.calls) :],
    )
    return verification
