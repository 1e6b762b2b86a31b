"""Verify the cases of one problem, time those that pass beside the peers, and verify them again."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gpt2_prof.core import Limits, Peer, Precision, Speedup, Timing, Work
from gpt2_prof.core.library import Action, Refused
from gpt2_prof.measure.timing.timer import Clock, Effort, race
from gpt2_prof.measure.verify.verifier import Trial, assess
from gpt2_prof.runs.bench_records import BenchCase, BenchRow

PEER_LIMITS = Limits(max_error=0.1, rmse=0.01, relative=math.inf)  # enough to show that it does the same work
BENCH_EFFORT = Effort(0.2, fewest=5, most=121, warm_up_s=0)  # verifying has warmed the GPU up


@dataclass(frozen=True)
class Contest:
    # A case's trial, and the fields of its row that only the trial's maker knows.
    enter: Callable[[BenchCase], tuple[Trial, Mapping[str, Any]]]
    peers: Mapping[Peer, Mapping[str, Action]]  # the ways to call each, of which the fastest counts
    expected: Tensor
    work: Work  # without FLOPs, unless they are those of matrix products
    precision: Precision
    clock: Clock
    take_damage: Callable[[], list[tuple[str, str]]] = list  # to the buffers that the cases share

    def check_peer(self, name: str, action: Action) -> None:
        action.prepare()
        result = action.run()
        if isinstance(result, Tensor) and not (found := assess(result, self.expected, PEER_LIMITS)).passed:
            raise RuntimeError(f"the peer ({name}) can't be used: {found.problem}")

    def rows(self, cases: Sequence[BenchCase]) -> list[BenchRow]:
        rows: dict[BenchCase, list[BenchRow]] = {}
        entered = {}
        for case in cases:
            try:
                trial, facts = self.enter(case)
                if (found := trial.verify()).passed:
                    entered[case] = trial, facts
                else:
                    rows[case] = [BenchRow.failed(case, found.describe())]
            except Refused as refusal:
                rows[case] = [BenchRow.failed(case, str(refusal), refused=True)]
        if entered:
            actions: dict[object, Action] = {case: trial.action for case, (trial, _) in entered.items()}
            for peer, ways in self.peers.items():
                for name, action in ways.items():
                    self.check_peer(name, action)
                    actions[peer, name] = action
            samples = race(list(actions.values()), self.clock, BENCH_EFFORT)
            timings = {key: Timing.of([ms]) for key, ms in zip(actions, samples, strict=True)}
            damage = self.take_damage()  # nothing shows which case did it, so none keeps its time
            for case, (trial, facts) in entered.items():
                if damage:
                    rows[case] = [
                        BenchRow.failed(case, f"while this shape's cases are timed, {damage[0][0]}")
                    ]
                elif (found := trial.verify()).passed:  # a kernel may spoil its own scratch or state
                    fields = {**dict(case), **facts, "max_error": found.max_error, "rms_error": found.rmse}
                    rows[case] = [self.row(fields, timings[case], peer, timings) for peer in self.peers]
                else:
                    problem = f"right at first, but after repeated calls {found.describe()}"
                    rows[case] = [BenchRow.failed(case, problem)]
        return [row for case in cases for row in rows[case]]

    def row(self, known: dict[str, Any], ours: Timing, peer: Peer, timings: dict[object, Timing]) -> BenchRow:
        call = min(self.peers[peer], key=lambda name: timings[peer, name].ms)
        theirs, speedup = timings[peer, call], Speedup.of(timings[peer, call], ours)
        fields: dict[str, Any] = known | {"ms": ours.ms, "samples": ours.samples, "precision": self.precision}
        fields["tflops"] = self.work.flops / ours.ms / 1e9 or None
        fields["gb_per_s"] = self.work.bytes / ours.ms / 1e6 or None
        fields |= {"peer": peer, "peer_call": call, "peer_ms": theirs.ms}
        return BenchRow(**fields, verified=True, ratio=speedup.ratio, spread=speedup.spread)
