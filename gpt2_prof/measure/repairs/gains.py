"""What edited copies gain over their unedited variants, which are timed in turns with them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gpt2_prof.core import InputError, Speedup, Timing
from gpt2_prof.core.containers import grouped
from gpt2_prof.measure.repairs.plan import EditedCopy
from gpt2_prof.measure.repairs.scratch_run import BuiltCopy, ScratchRun
from gpt2_prof.ops import local_attention
from gpt2_prof.runs.export_rows import nsys_rows
from gpt2_prof.runs.migration import read_stored
from gpt2_prof.runs.timings import Rounds, Scenario, Timings, timing_of
from gpt2_prof.runs.trials import TrialGain

# Below this change in a pass, the host's jitter may pass for a kernel's gain, or hide it. The trace decides.
CLEAR_CHANGE = 0.05


def _gain(before: Timing, after: Timing, **where: Any) -> TrialGain:
    return TrialGain(before_ms=before.ms, after_ms=after.ms, noise=Speedup.of(before, after).noise, **where)


@dataclass
class Heat:
    """Copies that are measured together. No time from outside it is ever compared with theirs."""

    scratch: ScratchRun
    scenarios: Mapping[EditedCopy, Collection[Scenario]]
    gains: dict[EditedCopy, list[TrialGain]] = field(default_factory=dict)  # of those that could be measured

    def sides(self, copy: EditedCopy) -> tuple[BuiltCopy, BuiltCopy]:
        return self.scratch.unedited(copy.repair), self.scratch.copy(copy)

    def measure(self, step: str, wanted: Mapping[EditedCopy, Collection[Scenario]]) -> list[EditedCopy]:
        """Take a step for the copies and their variants, and return the copies for which both passed."""
        sides: dict[BuiltCopy, set[Scenario]] = {}
        for copy, scenarios in wanted.items():
            for side in self.sides(copy):
                sides.setdefault(side, set()).update(scenarios)
        self.scratch.measure(step, sides)
        return [c for c in wanted if all(side.record.state(step) == "passed" for side in self.sides(c))]

    def _by_timer(self, copy: EditedCopy) -> Iterator[TrialGain]:
        before, after = (
            grouped(
                read_stored(self.scratch.run.record(side.name, "timing"), Rounds).rounds,
                lambda measured: (measured.phase, measured.shape),
            )
            for side in self.sides(copy)
        )
        for case in self.scenarios[copy]:
            if (old := before[case.phase, case.shape]) and (new := after[case.phase, case.shape]):
                gain = _gain(timing_of(old), timing_of(new), phase=case.phase, shape=case.shape)
                only_cures = copy.repair.cures and len(copy.edits) == 1  # and so is never traced
                yield _unconfirmed(gain) if only_cures else gain

    def _by_call(self, copy: EditedCopy) -> Iterator[TrialGain]:
        """Yield the gain of windowed attention at the longest sequence at which both sides are right."""
        records = (read_stored(self.scratch.run.record(s.name, "window"), Timings) for s in self.sides(copy))
        before, after = ({m.shape: m for m in r.timings if m.op == local_attention.NAME} for r in records)
        for shape in [shape for shape in before if shape in after][-1:]:
            if before[shape].clock == after[shape].clock:
                where = {"mode": "call", "subjects": [local_attention.NAME], "shape": shape}
                yield _gain(before[shape].timing, after[shape].timing, **where)

    def _by_trace(self, copy: EditedCopy, timed: TrialGain) -> TrialGain:
        """Return the gain in the kernels that the edit changes; without any, in its ops."""
        old, new = self.sides(copy)
        kernels = new.kernels_unlike(old)
        ops = {
            op
            for op, digest in new.record.paths.digests.items()
            if old.record.paths.digests.get(op) != digest
        }
        column, subjects = ("kernel", kernels) if kernels else ("op", ops)
        timings, seen = [], set[str]()
        for side in (old, new):
            rows = nsys_rows(self.scratch.run, self.scratch.manifest, side.name)["launches"]
            at_shape = (rows["phase"] == timed.phase) & (rows["shape"] == str(timed.shape))
            rows = rows[at_shape & rows[column].isin(subjects)]
            ns = (rows["duration_ns"] - rows["waited_ns"]).groupby(rows["pass_index"]).sum()
            if ns.empty:
                return _unconfirmed(timed)
            timings.append(Timing.of([[total / 1e6 for total in ns]]))
            seen.update(rows[column])
        return _gain(*timings, phase=timed.phase, shape=timed.shape, mode="trace", subjects=sorted(seen))

    def time(self) -> None:
        of_passes = {copy: scenarios for copy, scenarios in self.scenarios.items() if scenarios}
        for copy in self.measure("timing", of_passes):
            self.gains[copy] = list(self._by_timer(copy))
        alone = {copy: () for copy in self.scenarios if copy.repair.beside_model and copy not in of_passes}
        for copy in self.measure("window", alone):
            self.gains[copy] = list(self._by_call(copy))

    def look_closer(self, copies: Sequence[EditedCopy]) -> list[EditedCopy]:
        """Have the trace judge each of these edits of kernels for which the timer's verdict is not clear.

        Return the copies for which that was needed and could not be done.
        """
        unclear = {
            copy: [case for case in self.scenarios[copy] if (case.phase, case.shape) in close]
            for copy in copies
            if copy.repair.record.state("nsys") == "passed"
            if (close := {(g.phase, g.shape) for g in self.gains.get(copy, ()) if _is_unclear(g)})
            if not any(gain.saved_ms > 0 and not _is_unclear(gain) for gain in self.gains[copy])
        }
        for copy in self.measure("nsys", unclear):
            with suppress(InputError):  # a trace that is cut short
                gains = self.gains[copy]
                self.gains[copy] = [
                    self._by_trace(copy, gain) if _is_unclear(gain) else gain for gain in gains
                ]
                del unclear[copy]
        return list(unclear)

    def crash(self, copy: EditedCopy) -> str:
        """Return how the copy failed while it was timed, if it did and its variant did not."""
        old, new = (side.record for side in self.sides(copy))
        step = "timing" if self.scenarios[copy] else "window"
        failed = new.state(step) == "failed" and old.state(step) == "passed"
        return new.steps[step].detail if failed else ""


def _is_unclear(gain: TrialGain) -> bool:
    is_small = 0 <= gain.saved_ms < CLEAR_CHANGE * gain.before_ms
    return gain.mode == "timer" and is_small


def _unconfirmed(gain: TrialGain) -> TrialGain:
    """Return the timer's result, with a small gain counted as noise since no trace bears it out."""
    noise = max(gain.noise, CLEAR_CHANGE / (1 - CLEAR_CHANGE))
    return gain.model_copy(update={"noise": noise}) if _is_unclear(gain) else gain
