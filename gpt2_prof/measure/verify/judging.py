"""The limits that a case is judged by, and what its result then says."""

from gpt2_prof.core.precision import hard_limits
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.trials import Trial, Watch, verify_changed_output
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.checks import Accuracy, Symptom


def judged(case: VerifyCase, trial: Trial, watch: Watch, changes_output: bool) -> Accuracy:
    """Verify a trial. Even where the output may change, an op beside the model must not differ.

    On made-up data the course's limits and measures don't apply. A hard input gives a failure its cause.
    """
    hard = case.hard
    if hard or case.scanned:
        trial.limits = hard_limits(trial.limits, hard.limit if hard else 0)
    may_differ = changes_output and case.op not in STANDALONE_OPS
    found = verify_changed_output(trial, watch) if may_differ else trial.verify(watch)
    if not hard:
        return found
    explains_any = hard.explains_small_errors or not hard.possible
    explained = found.symptom is Symptom.WRONG_VALUES or (found.only_differs and explains_any)
    if explained and hard.cause:
        found.explain(hard.cause)
    return found.model_copy(update={"max_error": None, "rmse": None, "warning": ""})
