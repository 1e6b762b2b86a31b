"""The problems that cost one side time, and that the other side is seen to lack."""

from collections.abc import Sequence

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.pairs import Pair
from gpt2_prof.compare.parts import matched_parts
from gpt2_prof.diagnoses.slowdown import Slowdown
from gpt2_prof.diagnoses.time_lost import faults_in, own_faults


def _would_show_before(fault: Slowdown, change: Change) -> bool:
    """Return whether `change.before` has the data that would show this fault of `change.after`.

    A part that did not change is taken to have the same faults, even if one is just short of a threshold.
    """
    if not fault.parts:
        return bool(change.before.timeline and change.before.timeline.api_calls)
    changed = {*change.touched, *(new.name for _, new in matched_parts(change))}
    counted = any(part.counters for part in change.before.parts.values())
    return any(
        part.name in changed and (not part.counters or (old.counters if old else counted))
        for part in fault.parts
        for old in [change.before.parts.get(part.name)]
    )


def _is_same(other: Slowdown, fault: Slowdown) -> bool:
    """Return whether the other side's fault is this one: in the same kernel, or in its costliest part."""
    in_part = any(part.name == costliest.name for costliest in fault.parts[:1] for part in other.parts)
    return other.topic == fault.topic or (other.name == fault.name and in_part)


def _only_after(changes: Sequence[Change], old: Results, new: Results) -> list[Slowdown]:
    by_shape = {change.shape: change for change in changes}
    known = [fault for change in changes for fault in faults_in(change.before, old)]
    found = sorted((f for change in changes for f in faults_in(change.after, new)), key=lambda f: f.ms)
    # The last of a topic stays: the one that `advise` gives, or else the costliest.
    found += (fault for fault in own_faults(new, changes[0].after.variant) if fault.profile.shape in by_shape)
    faults = list({fault.topic: fault for fault in found}.values())
    kept = (
        fault
        for fault in faults
        if not any(_is_same(other, fault) for other in known)
        if _would_show_before(fault, by_shape[fault.profile.shape])
        if fault.is_worth_repairing and not fault.is_symptom(faults)
    )
    return sorted(kept, key=lambda fault: -fault.ms)


def differing_problems(pair: Pair) -> tuple[list[Slowdown], list[Slowdown]]:
    """Return the problems that only the first has, and those that only the second has, costliest first."""
    if not pair.changes or (pair.same_sources and not pair.in_one_run):
        return [], []
    backwards = [Change(change.after, change.before, change.edited) for change in pair.changes]
    return _only_after(backwards, pair.new, pair.old), _only_after(pair.changes, pair.old, pair.new)
