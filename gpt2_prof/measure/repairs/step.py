"""The step that tries a run's repairs: all of them, or the most promising that fit into its time."""

import math
import traceback
from collections.abc import Sequence
from contextlib import suppress

from gpt2_prof.core import InputError
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.processes import Say, ending_within, seconds_to_deadline, usable_cores
from gpt2_prof.core.words import brief, counted
from gpt2_prof.measure import estimate
from gpt2_prof.measure.engine.standby import standing_by
from gpt2_prof.measure.repairs.gauges import examine
from gpt2_prof.measure.repairs.plan import EditedCopy, RepairPlan
from gpt2_prof.measure.repairs.scratch_run import Machinery, scratch_run
from gpt2_prof.measure.repairs.together import joined, scenarios_of, sets_due, try_together
from gpt2_prof.measure.repairs.trying import Trying
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest, Step
from gpt2_prof.runs.trials import TOGETHER

LEAST_S = 25  # in less, not even one edit can be built, timed and checked
WINDING_UP_S = 3  # to stop the children and write the records


def _most_promising(plan: RepairPlan, untried: Sequence[Sequence[EditedCopy]]) -> list[EditedCopy]:
    """Return the likeliest edit of as many repairs as are expected to fit into the time that is left."""
    chosen: list[EditedCopy] = []
    for likeliest, *_ in untried:
        if plan.expected_s([*chosen, likeliest]) <= seconds_to_deadline():
            chosen.append(likeliest)
    return chosen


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
    if due := {copy: trial for copy, trial in kept.items() if not trial.examined}:
        examine(trying.scratch, trying.plan.results, due, whole)
        trying.run.save(trying.manifest)


def _try(trying: Trying, every: bool) -> None:
    plan, manifest = trying.plan, trying.manifest
    begun: set[EditedCopy] = set()
    while True:
        untried = [left for own in plan.untried(manifest) if (left := [c for c in own if c not in begun])]
        copies = [copy for own in untried for copy in own] if every else _most_promising(plan, untried)
        if copies:
            begun.update(copies)
            trying.say(f"Trying {counted(len(copies), 'edit')} on copies of the sources")
            with standing_by(min(len({copy.repair for copy in copies}), usable_cores() // 4)):
                trying.try_edits(copies)
        if not every:  # a gauge costs less than what follows, which may not fit
            _examine(trying)
        sets = [
            own for own in sets_due(plan, manifest) if plan.expected_s(own.members) <= seconds_to_deadline()
        ]
        with standing_by(min(len(sets), usable_cores() // 4)):
            try_together(trying, sets)
        _examine(trying)
        if every or not copies:
            return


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
