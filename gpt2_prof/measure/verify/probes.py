"""Experiments on kernels that have failed, to find out why."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpt2_prof.measure.verify.accuracy import measure_errors
from gpt2_prof.measure.verify.cache_trial import CacheTrial
from gpt2_prof.measure.verify.guards import POISON
from gpt2_prof.measure.verify.likely_causes import KEPT_STATE, RACE, UNSTEADY, WIRING
from gpt2_prof.measure.verify.trials import OpTrial, Watch, WrongPass
from gpt2_prof.runs.checks import Accuracy

REPEATS = 3
SAME_ERROR = 0.25  # two wrong outputs are the same if they are this much closer together than to the truth


def source_of_nan(trial: OpTrial, watch: Watch) -> str:
    """Return which stray read gives an op its NaN, or "". The trial can't be used afterwards.

    It zeroes all that the op should not read, then puts NaN back in one place at a time.
    """
    guarded = trial.data.guarded
    places = {f"it reads outside `{name}`": [buffer.before, buffer.after] for name, buffer in guarded.items()}
    places |= {
        f"it reads or adds to `{name}` before writing it": [guarded[name].values]
        for name in ("out", *trial.op_case.scratch)
        if name in guarded
    }

    def is_finite(poisoned: str = "") -> bool:
        for cause, parts in places.items():
            for part in parts:
                part.view(torch.int32).fill_(POISON if cause == poisoned else 0)
        return bool(trial.output(watch).isfinite().all())

    found = next((cause for cause in places if not is_finite(cause)), "") if is_finite() else ""
    for buffer in guarded.values():  # later trials share the weights' buffers
        buffer.restore_bands()
    return found


def _alike(first: Tensor, other: Tensor, off_by: float | None) -> bool:
    if off_by is None:
        return torch.equal(first.isfinite(), other.isfinite())
    return measure_errors(first, other.double()).relative <= SAME_ERROR * off_by


def repeat_op(
    found: Accuracy, trial: OpTrial | CacheTrial, again: Callable[[], OpTrial | CacheTrial], watch: Watch
) -> None:
    """Make a failed call again on new buffers, and record it if its output varies."""
    for _ in range(REPEATS):
        repeat = again()
        repeat.limits = trial.limits
        if repeat.verify(watch).passed or not _alike(trial.latest, repeat.latest, found.relative_error):
            found.vary(UNSTEADY)
            return


def cause_of_wrong_pass(
    wrong: WrongPass, repeat: Callable[[], WrongPass | None], is_right_at_first: Callable[[], bool]
) -> str:
    """Tell a race, kept state and a fixed error apart, for a wrong pass.

    `repeat` makes the same calls on a newly opened model, and returns None if all are right.
    The second call is the first with its tokens, so `is_right_at_first` tells whether those are to blame.
    """
    first, other = repeat(), repeat()
    if not (
        first and other and first.call == other.call and _alike(first.logits, other.logits, first.off_by)
    ):
        return RACE
    if first.call == (call := wrong.call) and (call == 0 or (call == 1 and not is_right_at_first())):
        return WIRING
    return KEPT_STATE
