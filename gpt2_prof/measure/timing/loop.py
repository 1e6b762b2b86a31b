"""The verify-then-time loop of `bench`, `run --op`, `sweep` and the window. Only child processes import it.

Kernels keep their time only if they are right both before and after they are timed.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from statistics import median
from typing import NamedTuple

from torch import Tensor

from gpt2_prof.core import Limits, Peer, Work
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.library import Action, Call, Refused
from gpt2_prof.core.timing import ClockName
from gpt2_prof.measure.timing.cold_clock import ColdClock
from gpt2_prof.measure.timing.timer import Clock, Effort, race, wall_clock
from gpt2_prof.measure.verify.trials import OpTrial, PhaseTrial, Watch, assess, verify_changed_output
from gpt2_prof.ops.op import Op, OpCase
from gpt2_prof.runs.checks import Accuracy, Fault
from gpt2_prof.runs.timings import Measurement

PEER_LIMITS = Limits(max_error=0.1, rmse=0.01, relative=math.inf)  # enough to show that it does the same work
RIGHT_AT_FIRST = "it is right at first, so look for a race, or state that is kept between calls"


class Candidate(NamedTuple):
    """Kernels with their data, and the measurement that is to get their clock and samples."""

    trial: OpTrial | PhaseTrial
    subject: Measurement


class Peers(NamedTuple):
    """What the candidates are timed beside."""

    calls: Mapping[Peer, Mapping[str, Action]]  # the ways to call each, of which the fastest counts
    expected: Tensor

    @classmethod
    def of_op(cls, peer: Peer, calls: Mapping[str, Call], op_case: OpCase) -> "Peers":
        return cls({peer: {name: Action(call) for name, call in calls.items()}}, op_case.expected)

    def checked(self) -> dict[tuple[Peer, str], Action]:
        """Return every way to call a peer. Raise RuntimeError if one of them gives a wrong result."""
        actions = {(peer, name): action for peer, ways in self.calls.items() for name, action in ways.items()}
        for (_, name), action in actions.items():
            action.prepare()
            result = action.run()
            if (
                isinstance(result, Tensor)
                and not (found := assess(result, self.expected, PEER_LIMITS)).passed
            ):
                raise RuntimeError(f"the peer ({name}) can't be used: {found.problem}")
        return actions


class CandidateResult(NamedTuple):
    """What became of one candidate."""

    accuracy: Accuracy  # by its last verification
    timings: Sequence[Measurement] = ()  # if it passed: its own, then each peer's
    refused: bool = False  # its launcher declined the request, for the reason in `accuracy.problem`


def rated_work(op: Op, op_case: OpCase) -> Work:
    """Return the work from which an op's rates are worked out. Only matrix products count as FLOPs."""
    return op_case.work if op.multiplies else Work(0, op_case.work.bytes)


def _shared_fault(trials: Sequence[OpTrial | PhaseTrial]) -> Fault | None:
    """Return a stray write into buffers that all the trials use. Nothing shows which of them made it."""
    buffers = [trial.data for trial in trials if isinstance(trial, OpTrial)]
    if len(buffers) > 1 and len(set(buffers)) == 1 and (faults := buffers[0].take_faults()):
        return Fault(f"while this shape's cases are timed, {faults[0].problem}", faults[0].symptom)
    return None


class TimingLoop:
    def __init__(self, device: str, watch: Watch = nullcontext, changes_output: bool = False) -> None:
        """With `changes_output`, values may differ from the reference's, and nothing else may."""
        self.watch, self.changes_output = watch, changes_output
        self.gpu_clock: Clock = ColdClock() if device == "cuda" else wall_clock(lambda: None)

    def run(
        self, candidates: Sequence[Candidate], effort: Effort, own_streams: bool, peers: Peers | None = None
    ) -> list[CandidateResult]:
        """Verify the candidates, time the right ones in turns with the peers, and verify those again.

        Ops are timed by the GPU's events, unless the kernels have `own_streams`, whose work the events
        would miss. Then, as for a pass, the wall clock waits for the whole device on every side.
        """
        outcomes = [self._verify(candidate.trial) for candidate in candidates]
        right = {n: candidates[n] for n, outcome in enumerate(outcomes) if outcome.accuracy.passed}
        if not right:
            return outcomes
        clock: ClockName = "gpu" if candidates[0].subject.op and not own_streams else "wall"
        timings = self._time(list(right.values()), peers.checked() if peers else {}, clock, effort)
        shared_fault = _shared_fault([trial for trial, _ in right.values()])
        for (number, candidate), measured in zip(right.items(), timings, strict=True):
            found = self._verify(candidate.trial).accuracy  # a kernel may spoil its own scratch or state
            if shared_fault:
                found.fail(shared_fault)
            elif not found.passed:
                found.explain(RIGHT_AT_FIRST)
            outcomes[number] = CandidateResult(found, measured if found.passed else ())
        return outcomes

    def _verify(self, trial: OpTrial | PhaseTrial) -> CandidateResult:
        try:
            return CandidateResult(
                verify_changed_output(trial, self.watch) if self.changes_output else trial.verify(self.watch)
            )
        except Refused as refusal:
            return CandidateResult(Accuracy(passed=False, problem=str(refusal)), refused=True)

    def _time(
        self,
        candidates: Sequence[Candidate],
        peers: Mapping[tuple[Peer, str], Action],
        clock_name: ClockName,
        effort: Effort,
    ) -> list[list[Measurement]]:
        """Return, for each candidate, its own measurement and then that of each peer's fastest call."""
        clock = self.gpu_clock if clock_name == "gpu" else wall_clock(candidates[0].trial.library.wait)

        def watched(action: Action) -> float:
            with self.watch():
                return clock(action)

        samples = race([*(trial.action for trial, _ in candidates), *peers.values()], watched, effort)
        of_peers = dict(zip(peers, samples[len(candidates) :], strict=True))
        fastest = [
            min(ways, key=lambda way: median(of_peers[way]))
            for ways in grouped(of_peers, lambda way: way[0]).values()
        ]
        timings = []
        for (_, subject), ms in zip(candidates, samples, strict=False):
            own = subject.model_copy(update={"clock": clock_name, "ms": ms})
            theirs = ({"peer": peer, "call": call, "ms": of_peers[peer, call]} for peer, call in fastest)
            timings.append([own, *(own.model_copy(update=fields) for fields in theirs)])
        return timings
