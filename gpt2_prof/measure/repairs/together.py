"""Making a variant's kept repairs at once. One that overlaps, breaks or slows the others is left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from gpt2_prof.core.containers import digest_of, grouped
from gpt2_prof.core.words import sentences
from gpt2_prof.measure.repairs.gains import Heat
from gpt2_prof.measure.repairs.plan import EditedCopy, RepairPlan
from gpt2_prof.measure.repairs.trying import Trying
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.runs.trials import TOGETHER, RepairTrial, TrialGain, TrialState


def joined(members: Sequence[EditedCopy]) -> EditedCopy | None:
    """Return the copy with all these edits, or None if they overlap."""
    first, digests = members[0], [member.sources.digest for member in members]
    name = f"{first.variant}-{TOGETHER}.{digest_of(digests)[:6]}"
    edits = [edit for member in members for edit in member.edits]
    return EditedCopy.of(first.repair, name, edits) if len(members) > 1 else first


def scenarios_of(members: Sequence[EditedCopy]) -> list[Scenario]:
    return list(dict.fromkeys(case for member in members for case in member.repair.scenarios))


@dataclass(eq=False)
class RepairSet:
    """The kept repairs of one variant: first those of defects, then by their gains."""

    members: list[EditedCopy]
    digest: str  # of all that it began with
    left_out: list[str]  # a sentence for each that was dropped

    def drop(self, index: int, why: str) -> None:
        self.left_out.append(f"{self.members.pop(index).repair.name} is left out, since with it {why}.")

    def steps(self) -> list[EditedCopy]:
        """Return the copies with the first one, two, three and more of the repairs."""
        copies: list[EditedCopy] = []
        while (count := len(copies)) < len(self.members):
            copy = joined(self.members[: count + 1])
            if copy and not any(copy.sources.digest == other.sources.digest for other in copies):
                copies.append(copy)
            else:
                self.drop(count, "two edits overlap")
        return copies


def sets_due(plan: RepairPlan, manifest: Manifest) -> Iterator[RepairSet]:
    kept = plan.kept(manifest)
    for variant, copies in grouped(kept, lambda copy: copy.variant).items():
        members = sorted(copies, key=lambda copy: (not copy.repair.cures, -kept[copy].saved_ms))
        digest = digest_of(sorted(member.sources.digest for member in members))
        if len(members) > 1 and all(t.digest != digest for t in manifest.record(variant).trials):
            yield RepairSet(members, digest, [])


def _is_slower(before: Sequence[TrialGain], after: Sequence[TrialGain]) -> bool:
    changes = (
        new.model_copy(update={"before_ms": old.after_ms, "noise": max(old.noise, new.noise)})
        for old in before
        for new in after
        if (old.phase, old.shape) == (new.phase, new.shape)
    )
    return sum(change.saved_ms for change in changes) < 0


def _drop_first_harmful(heat: Heat, own: RepairSet, steps: Sequence[EditedCopy]) -> bool:
    for index, (before, after) in enumerate(pairwise(steps), 1):
        if not heat.scratch.copy(after).compiles:
            own.drop(index, "the code does not compile")
        elif heat.crash(after):
            own.drop(index, "the code fails while it is timed")
        elif not own.members[index].repair.cures and _is_slower(
            heat.gains.get(before, ()), heat.gains.get(after, ())
        ):
            own.drop(index, "the code is slower")
        else:
            continue
        return True
    return False


def _conclude(trying: Trying, own: RepairSet, copy: EditedCopy, **verdict: Any) -> None:
    trials = trying.manifest.record(copy.variant).trials
    trial = RepairTrial(
        digest=own.digest,
        kind=TOGETHER,
        summary=sentences(*(edit.summary for edit in copy.edits)),
        reason=sentences(*own.left_out),
        places=copy.places,
        members=[member.sources.digest for member in own.members],
        **verdict,
    )
    earlier = [old for old in trials if old.kind == TOGETHER and old.state is not TrialState.OUTDONE]
    trying.store(copy, trial, f"{copy.variant}-{TOGETHER}", earlier)


def _round(trying: Trying, sets: Sequence[RepairSet]) -> list[RepairSet]:
    """Time each set step by step, and check those that no step harms. Return those that lost a member."""
    scratch, steps = trying.scratch, {own: own.steps() for own in sets}
    for own in [own for own in sets if len(own.members) < 2]:
        _conclude(trying, own, steps.pop(own)[0], state=TrialState.CONFLICT)
    scratch.build([copy for copies in steps.values() for copy in copies])
    scenarios = {copy: scenarios_of(own.members) for own, copies in steps.items() for copy in copies}
    heat = Heat(scratch, {copy: cases for copy, cases in scenarios.items() if scratch.copy(copy).compiles})
    heat.time()
    again = [own for own, copies in steps.items() if _drop_first_harmful(heat, own, copies)]
    whole = {
        copies[-1]: own
        for own, copies in steps.items()
        if own not in again and all(copy in heat.gains or not scenarios[copy] for copy in copies)
    }
    heat.look_closer([c for c, own in whole.items() if not any(m.repair.in_host_code for m in own.members)])
    verdicts = trying.check({copy: [member.repair for member in own.members] for copy, own in whole.items()})
    for copy, own in whole.items():
        if (verdict := verdicts[copy]) and verdict["state"] is TrialState.KEPT:
            gains = heat.gains.get(copy, [])
            helps = sum(gain.saved_ms for gain in gains) > 0 or own.members[0].repair.cures
            fields = verdict if helps else {"state": TrialState.NO_GAIN}
            _conclude(trying, own, copy, gains=gains, logs=scratch.logs(scratch.copy(copy)), **fields)
        elif verdict:
            own.drop(-1, "the code fails a check")
            again.append(own)
    return again


def try_together(trying: Trying, sets: Sequence[RepairSet]) -> None:
    while sets:
        sets = _round(trying, sets)
