"""Verify the cases of one problem, time those that pass beside the peers, and verify them again."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gpt2_prof.core.library import Action, Refused
from gpt2_prof.core.peers import Peer
from gpt2_prof.core.precision import Limits, Precision
from gpt2_prof.core.timing import Speedup, Timing
from gpt2_prof.core.work import Work
from gpt2_prof.measure.timer import Clock, Effort, race
from gpt2_prof.measure.verifier import Trial, assess
from gpt2_prof.runs.bench_records import BenchCase, BenchRow
from gpt2_prof.runs.records import Accuracy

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

    def check_peer(self, name: str, action: Action) -> None:
        action.prepare()
        if (
            isinstance(result := action.run(), Tensor)
            and not (found := assess(result, self.expected, PEER_LIMITS)).passed
        ):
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
            for case, (trial, facts) in entered.items():
                if (found := trial.verify()).passed:  # a kernel may spoil its own scratch or state
                    rows[case] = [self.row(case, facts, found, peer, timings) for peer in self.peers]
                else:
                    rows[case] = [
                        BenchRow.failed(case, f"right at first, but after repeated calls {found.describe()}")
                    ]
        return [row for case in cases for row in rows[case]]

    def row(
        self,
        case: BenchCase,
        facts: Mapping[str, Any],
        found: Accuracy,
        peer: Peer,
        timings: Mapping[object, Timing],
    ) -> BenchRow:
        peer_call = min(self.peers[peer], key=lambda name: timings[peer, name].ms)
        ours, theirs = timings[case], timings[peer, peer_call]
        speedup = Speedup.of(theirs, ours)
        return BenchRow(
            **case.model_dump() | dict(facts),
            verified=True,
            ms=ours.ms,
            peer=peer,
            peer_ms=theirs.ms,
            peer_call=peer_call,
            ratio=speedup.ratio,
            spread=speedup.spread,
            samples=ours.samples,
            max_error=found.max_error,
            rms_error=found.rmse,
            tflops=self.work.flops / ours.ms / 1e9 or None,
            gb_per_s=self.work.bytes / ours.ms / 1e6,
            precision=self.precision,
        )
