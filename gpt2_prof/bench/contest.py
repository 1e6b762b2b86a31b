"""Verify each case of a problem, time those that pass beside the peers, and make their rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from gpt2_prof.bench.bindings import Refused
from gpt2_prof.bench.problem import Entry, Problem
from gpt2_prof.bench.results import Case, Row
from gpt2_prof.bench.timing import Call, Clock, Timing, race
from gpt2_prof.core.precision import Limits
from gpt2_prof.measure.compare import Errors, measure_errors

NARROW = 64  # in fewer values than this, chance can make them all small and the relative error large
PEER_LIMITS = Limits(max_error=0.1, rmse=0.01, relative=float("inf"))  # enough to show the same work


class WrongAnswer(Exception):
    pass


def check(output: Tensor, expected: Tensor, limits: Limits) -> Errors:
    if output.shape[-1] < NARROW:
        output, expected = output.reshape(1, -1), expected.reshape(1, -1)
    errors = measure_errors(output, expected)
    if errors.max_error == float("inf"):
        raise WrongAnswer("part of the output is unwritten or not finite")
    if not (errors.within(limits) if output.numel() >= NARROW else errors.within_course_limits(limits)):
        raise WrongAnswer(
            f"wrong against float64: max error {errors.max_error:.2g}, RMSE {errors.rmse:.2g}, worst row "
            f"{errors.relative:.2g} (limits {limits.max_error:.2g}, {limits.rmse:.2g}, {limits.relative:.2g})"
        )
    return errors


@dataclass(frozen=True)
class Contest:
    problem: Problem
    clock: Clock
    wait: Call  # for our kernels; raises if one of them faulted

    def verify(self, entry: Entry) -> Errors:
        self.problem.reset()
        entry.poison()
        entry.call()
        self.wait()
        if strays := entry.strays():
            raise WrongAnswer(f"wrote {strays} values outside its output")
        return check(entry.output(), self.problem.expected, self.problem.limits)

    def check_peer(self, name: str, call: Call) -> None:
        if isinstance(result := call(), Tensor):
            try:
                check(result, self.problem.expected, PEER_LIMITS)
            except WrongAnswer as error:
                raise RuntimeError(f"the peer ({name}) can't be used: {error}") from None

    def rows(self, cases: Sequence[Case]) -> list[Row]:
        rows: dict[Case, list[Row]] = {case: [] for case in cases}
        entries: dict[Case, Entry] = {}
        for case in cases:
            try:
                entry = self.problem.entry(case)
                self.verify(entry)
                entries[case] = entry
            except (Refused, WrongAnswer) as error:
                rows[case] = [Row.failed(case, str(error), refused=isinstance(error, Refused))]

        if entries:
            peers = {
                (peer, name): call for peer, ways in self.problem.peers.items() for name, call in ways.items()
            }
            for (_, name), call in peers.items():
                self.check_peer(name, call)
            timings = race(
                [*(entry.call for entry in entries.values()), *peers.values()], self.clock, self.problem.reset
            )
            theirs = dict(zip(peers, timings[len(entries) :], strict=True))
            for (case, entry), timing in zip(entries.items(), timings, strict=False):
                try:
                    errors = self.verify(entry)  # again: a kernel may spoil its inputs or its own scratch
                    rows[case] = [
                        self.row(case, entry, errors, timing, peer, theirs) for peer in self.problem.peers
                    ]
                except WrongAnswer as error:
                    rows[case] = [Row.failed(case, f"right at first, but after repeated calls {error}")]
        return [row for group in rows.values() for row in group]

    def row(
        self,
        case: Case,
        entry: Entry,
        errors: Errors,
        ours: Timing,
        peer: str,
        theirs: dict[tuple[str, str], Timing],
    ) -> Row:
        peer_ms, peer_call = min((theirs[peer, name].ms, name) for name in self.problem.peers[peer])
        measured = {
            "verified": True,
            "ms": ours.ms,
            "peer": peer,
            "peer_ms": peer_ms,
            "peer_call": peer_call,
            "ratio": peer_ms / ours.ms,
            "spread": max(ours.spread, theirs[peer, peer_call].spread),
            "samples": ours.samples,
            "max_error": errors.max_error,
            "rms_error": errors.rmse,
            "tflops": self.problem.flops / ours.ms / 1e9 or None,
            "gb_per_s": self.problem.bytes / ours.ms / 1e6,
            "precision": self.problem.precision,
        }
        return Row.model_validate({**case.model_dump(), **measured, **entry.facts})
