"""The step that tries a run's repairs: all of them, or the most promising that fit into its time."""

import math
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain

from gpt2_prof.core import InputError
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.processes import Say, ending_within, seconds_to_deadline, usable_cores
from gpt2_prof.core.words import brief, counted, first_few
from gpt2_prof.measure import estimate
from gpt2_prof.measure.engine.standby import standing_by
from gpt2_prof.measure.repairs.gauges import examine
from gpt2_prof.measure.repairs.plan import EditedCopy, RepairPlan
from gpt2_prof.measure.repairs.scratch_run import Machinery, scratch_run
from gpt2_prof.measure.repairs.together import RepairSet, joined, scenarios_of, sets_due, try_together
from gpt2_prof.measure.repairs.trying import Trying
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step
from gpt2_prof.runs.trials import TOGETHER

LEAST_S = 25  # in less, not even one edit can be built, timed and checked
WINDING_UP_S = 3  # to stop the children and write the records


Edits = Sequence[EditedCopy]  # of one repair


def _in_order(plan: RepairPlan, manifest: Manifest, every: bool) -> list[Edits]:
    """Return the repairs to try.

    A run takes the likeliest edit of each, and the largest saving first, lest defects take all its time.
    """
    if every:
        return [*plan.untried(manifest)]
    likeliest = [own[:1] for own in plan.untried(manifest) if own[0] is plan.copies[own[0].repair][0]]
    best = next((own for own in likeliest if not own[0].repair.cures), None)
    return sorted(likeliest, key=lambda own: own is not best)


def _next_batch(trying: Trying, waiting: Sequence[Edits], every: bool) -> list[Edits]:
    """Return as many repairs as can be verified side by side. A stop then loses no others' work."""
    batch: list[Edits] = []
    for own in waiting:
        copies = [*chain(*batch, own)]
        expected_s = estimate.building_s(sum(map(trying.scratch.lacks, copies))) + trying.plan.trying_s(
            copies
        )
        if every or expected_s <= seconds_to_deadline():
            batch.append(own)
    return batch[: trying.scratch.machinery.widths.verifying]


def _examine(trying: Trying) -> None:
    """Read the gauges that are unread, and the parts of each variant's most repaired code."""
    kept = trying.plan.kept(trying.manifest)
    whole = {copy: copy.repair.scenarios for copy in kept if not copy.repair.cures}
    for record in trying.manifest.variants:
        own = {copy.sources.digest: copy for copy in kept if copy.variant == record.name}
        for trial in (t for t in record.trials if t.kind == TOGETHER and t.kept):
            members = [own[digest] for digest in trial.members if digest in own]
            if len(members) == len(trial.members) and (copy := joined(members)):
                whole = {other: cases for other, cases in whole.items() if other not in members}
                kept[copy], whole[copy] = trial, scenarios_of(members)
    due = {copy: trial for copy, trial in kept.items() if not trial.examined}
    if due and seconds_to_deadline() > LEAST_S:
        examine(trying.scratch, trying.plan.results, due, whole)
        trying.run.save(trying.manifest)


def _combine(trying: Trying, but_for: Collection[str] = ()) -> None:
    """Try each variant's kept repairs together, if there is time."""
    sets: list[RepairSet] = []
    for own in sets_due(trying.plan, trying.manifest):
        members = [member for other in (*sets, own) for member in other.members]
        if own.members[0].variant not in but_for and trying.plan.expected_s(members) <= seconds_to_deadline():
            sets.append(own)
    try_together(trying, sets)


def _try(trying: Trying, every: bool) -> None:
    waiting = _in_order(trying.plan, trying.manifest, every)
    # They start beside the first builds, since an import that ran beside a timing would slow one side of it.
    with standing_by(min(len(waiting), usable_cores() // 4)):
        while batch := _next_batch(trying, waiting, every):
            waiting, copies = [own for own in waiting if own not in batch], [*chain(*batch)]
            trying.say(f"Trying {first_few([own[0].repair.name for own in batch])} on copies of the sources")
            if any(map(trying.scratch.lacks, copies)):  # idle cores build the next ones meanwhile
                unbuilt = [*filter(trying.scratch.lacks, chain(copies, *waiting))]
                trying.scratch.build([*copies, *unbuilt[: estimate.builds_at_once()]])
            trying.try_edits(copies)
            if every:
                _combine(trying, but_for={own[0].variant for own in waiting})
                _examine(trying)
    _examine(trying)  # a gauge costs less than a combination, which may not fit
    _combine(trying)
    _examine(trying)


def has_work(plan: RepairPlan, manifest: Manifest) -> bool:
    unread = (not trial.examined for trial in plan.kept(manifest).values())
    return bool(plan.untried(manifest)) or any(unread) or any(sets_due(plan, manifest))


def _try_repairs(run: RunFolder, manifest: Manifest, machinery: Machinery, say: Say, every: bool) -> Step:
    if not (plan := RepairPlan.of(run)).copies:
        return Step(state="skipped", detail="none is mechanical")
    options = plan.recipe.options(manifest.settings)
    with suppress(OutOfTime), scratch_run(run, manifest, options, machinery) as scratch:
        _try(Trying(run, manifest, plan, scratch, say), every)
    trials = [trial for record in manifest.variants for trial in record.trials if trial.kind != TOGETHER]
    told = f"{counted(len(trials), 'edit')} tried, {sum(trial.kept for trial in trials)} kept"
    rest = "; `gpt2prof fix` does the rest" if has_work(plan, manifest) else ""
    return Step(state="passed" if trials else "skipped", detail=told + rest)


def run_repairs(run: RunFolder, manifest: Manifest, machinery: Machinery, say: Say, every: bool) -> Step:
    """No error here is more than a step without a verdict."""
    seconds = math.inf if every else estimate.REPAIRS_SHARE * manifest.seconds
    if not every and min(seconds, seconds_to_deadline()) < LEAST_S:
        return Step(state="skipped", detail="there is too little time for any; `gpt2prof fix` tries them")
    try:
        with ending_within(seconds - WINDING_UP_S):
            return _try_repairs(run, manifest, machinery, say, every)
    except OutOfTime:
        return Step(state="skipped", detail="time ran out; `gpt2prof fix` tries them")
    except InputError as error:
        return Step(state="unavailable", detail=str(error))
    except Exception as error:
        with suppress(OSError):
            write_atomically(run.trials / "error.out", traceback.format_exc())
        return Step(state="unavailable", detail=f"{brief(repr(error))}; see trials/error.out")
