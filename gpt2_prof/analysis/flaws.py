"""The one thing that is most wrong with a variant, if anything is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.causes import Diagnosis
from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.diagnosis import diagnose, diagnose_host
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape

SERIOUS = 0.45  # of the changed kernels' time


@dataclass(frozen=True)
class Flaw:
    diagnosis: Diagnosis | None  # None for a slowdown that the data doesn't explain
    shape: Shape | None
    part: PartProfile | None  # None for the host
    was: PartProfile | None  # the baseline's, if that is faster
    added_ms: float  # against the baseline; 0 for a flaw that only holds back a gain
    weight: float


def _flaws(results: Results, change: Change) -> Iterator[Flaw]:
    host, before, after = diagnose_host(change.after), change.before.timeline, change.after.timeline
    if host and host.fault and before and after and after.host_work:
        added = after.host_work.idle_ms - (before.host_work.idle_ms if before.host_work else 0)
        if added > 0.25 * after.host_work.idle_ms:
            yield Flaw(host, change.shape, None, None, added, host.weight)

    changed_ms = change.after.ms_of(change.touched)
    if (pair := change.worst_regression) and (added := pair[1].ms - pair[0].ms) > 0.02 * changed_ms:
        old, new = pair
        earlier = {type(diagnosis): diagnosis.weight for diagnosis in diagnose(old, results)}
        faults = [diagnosis for diagnosis in diagnose(new, results) if diagnosis.is_main_fault]
        # A fault that the baseline has too explains a slowdown only if nothing new does.
        cause = max(faults, key=lambda d: d.weight - 0.5 * earlier.get(type(d), 0), default=None)
        yield Flaw(cause, change.shape, new, old, added, added / change.after.ms)

    by_cause: dict[type, list[tuple[float, PartProfile, Diagnosis]]] = defaultdict(list)
    for part in change.after.among(change.touched):
        for diagnosis in (diagnosis for diagnosis in diagnose(part, results) if diagnosis.fault):
            weight = diagnosis.weight * part.ms / changed_ms
            by_cause[type(diagnosis)].append((weight, part, diagnosis))
    for cases in by_cause.values():
        _, part, diagnosis = max(cases, key=lambda case: case[0])
        if (weight := sum(case[0] for case in cases)) >= SERIOUS:
            yield Flaw(diagnosis, change.shape, part, None, 0, weight)


def main_flaw(results: Results, changes: Sequence[Change]) -> Flaw | None:
    """Time that was lost comes before a gain that was missed."""
    flaws = (flaw for change in changes for flaw in _flaws(results, change))
    return max(flaws, key=lambda flaw: (flaw.added_ms > 0, flaw.weight), default=None)
