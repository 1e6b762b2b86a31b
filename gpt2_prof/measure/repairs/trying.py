"""The course of the trials. Every edit is timed, but only the best of a repair's edits is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpt2_prof.core.processes import Say
from gpt2_prof.core.words import brief
from gpt2_prof.diagnoses.tried import identity_of
from gpt2_prof.measure.repairs.gains import Heat
from gpt2_prof.measure.repairs.plan import EditedCopy, Repair, RepairPlan
from gpt2_prof.measure.repairs.scratch_run import ScratchRun
from gpt2_prof.measure.repairs.verdicts import Checked, checks_for, verdict_on
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import Manifest
from gpt2_prof.runs.trials import RepairTrial, TrialState

Verdict = Mapping[str, Any]  # fields of a RepairTrial


@dataclass
class Trying:
    run: RunFolder
    manifest: Manifest  # the run's own, in which the trials are stored
    plan: RepairPlan
    scratch: ScratchRun
    say: Say

    def store(
        self, copy: EditedCopy, trial: RepairTrial, patch: str, replaces: Sequence[RepairTrial]
    ) -> None:
        """Add a trial. If it is kept, so is its patch, and it takes the place of the earlier ones."""
        trials = self.manifest.record(copy.variant).trials
        trial.reason = brief(trial.reason, 400)
        if trial.kept:
            taken = {other.patch for other in trials if all(other is not old for old in replaces)}
            trial.patch = f"{patch}.patch"
            if trial.patch in taken:  # by a repair that is no longer among the candidates
                trial.patch = f"{patch}-{trial.digest[:6]}.patch"
        # The record must never name a patch that holds another edit, wherever this is interrupted.
        for old in replaces:
            stale, old.state, old.patch = old.patch, TrialState.OUTDONE, ""
            self.run.save(self.manifest)
            if stale:
                (self.run.patches / stale).unlink(missing_ok=True)
        if trial.kept:
            copy.write_patch(self.run.patches / trial.patch)
        trials.append(trial)
        self.run.save(self.manifest)
        self.say(f"{copy.name}: {trial.state.replace('-', ' ')}")

    def _conclude(self, copy: EditedCopy, replaces: Sequence[RepairTrial] = (), **verdict: Any) -> None:
        candidate = copy.repair.candidate
        trial = RepairTrial(
            digest=copy.sources.digest,
            kind=candidate.kind,
            summary=copy.edits[0].summary,
            problem=identity_of(candidate.problem) if candidate.problem else None,
            edits=len(self.plan.copies[copy.repair]),
            places=copy.places,
            cures=copy.repair.cures,
            logs=self.scratch.logs(self.scratch.copy(copy)),
            **verdict,
        )
        self.store(copy, trial, copy.repair.name, replaces)

    def check(self, copies: Mapping[EditedCopy, Sequence[Repair]]) -> dict[EditedCopy, Verdict | None]:
        """Verify and sanitize the copies, each of which makes these repairs."""
        scratch, verdicts = self.scratch, dict[EditedCopy, Verdict | None]()
        scratch.check({scratch.copy(copy): checks_for(copy.repair.record) for copy in copies})
        for copy, repairs in copies.items():
            variant = Checked(
                self.run, copy.repair.record, copy.repair.original, self.manifest.tools.get("nvcc")
            )
            built, nvcc = scratch.copy(copy), scratch.manifest.tools["nvcc"]
            changed = built.kernels_unlike(scratch.unedited(copy.repair))
            others = {name for name, _ in built.kernels} - changed
            edited = Checked(scratch.run, built.record, copy.sources, nvcc, changed, others)
            verdicts[copy] = verdict_on(repairs, variant, edited)
        return verdicts

    def _runnable(self, copies: Sequence[EditedCopy]) -> list[EditedCopy]:
        runnable = []
        for copy in copies:
            built = self.scratch.copy(copy)
            if not built.compiles:
                self._conclude(copy, state=TrialState.UNCOMPILABLE, reason=built.record.steps["build"].detail)
            elif built.has_code_of(self.scratch.unedited(copy.repair)):
                self._conclude(copy, state=TrialState.SAME_CODE)
            else:
                runnable.append(copy)
        return runnable

    def _queue(self, heat: Heat, copies: Sequence[EditedCopy], holder: EditedCopy | None) -> list[EditedCopy]:
        """Return a repair's edits that are worth checking, the best first. `holder` is its kept one."""

        def saved_ms(copy: EditedCopy) -> float:
            return sum(gain.saved_ms for gain in heat.gains[copy])

        queue = []
        for copy in copies:
            if crash := heat.crash(copy):
                self._conclude(copy, state=TrialState.WRONG, reason=f"timing: {crash}")
            elif copy.repair.cures:
                queue.append(copy)
            elif not heat.gains.get(copy) or (holder and not heat.gains.get(holder)):
                continue  # it stays untried
            elif saved_ms(copy) <= 0:
                self._conclude(copy, state=TrialState.NO_GAIN, gains=heat.gains[copy])
            elif holder and saved_ms(copy) <= saved_ms(holder):
                self._conclude(copy, state=TrialState.OUTDONE, gains=heat.gains[copy])
            else:
                queue.append(copy)
        return sorted(queue, key=lambda copy: 0 if copy.repair.cures else -saved_ms(copy))

    def try_edits(self, copies: Sequence[EditedCopy]) -> None:
        """Try these edits. Where their repair has a kept edit already, that is timed again beside them."""
        kept, repairs = self.plan.kept(self.manifest), dict.fromkeys(copy.repair for copy in copies)
        holders = {copy.repair: copy for copy in kept if copy.repair in repairs}
        self.scratch.build([*copies, *holders.values()])
        runnable = self._runnable(copies)
        rivals = [holder for repair, holder in holders.items() if any(c.repair is repair for c in runnable)]
        heat = Heat(self.scratch, {copy: copy.repair.scenarios for copy in (*runnable, *rivals)})
        heat.time()
        in_kernels = [copy for copy in heat.gains if not (copy.repair.in_host_code or copy.repair.cures)]
        for copy in heat.look_closer(in_kernels):
            del heat.gains[copy]
        queues = [
            self._queue(heat, [copy for copy in runnable if copy.repair is repair], holders.get(repair))
            for repair in repairs
        ]
        while queues := list(filter(None, queues)):
            verdicts = self.check({queue[0]: [queue[0].repair] for queue in queues})
            for queue in queues:
                copy = queue.pop(0)
                if not (verdict := verdicts[copy]):
                    queue.clear()
                elif verdict["state"] is not TrialState.KEPT:
                    self._conclude(copy, **verdict)  # the time of wrong code means nothing
                else:
                    earlier = [kept[holders[copy.repair]]] if copy.repair in holders else []
                    self._conclude(copy, earlier, gains=heat.gains.get(copy, []), **verdict)
                    for other in queue if not copy.repair.cures else ():
                        self._conclude(other, state=TrialState.OUTDONE, gains=heat.gains[other])
                    queue.clear()
