"""Times one library's ops alone, or its pass. Only child processes import it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from statistics import median

import torch

from gpt2_prof.core import Shape, Work
from gpt2_prof.core.library import Action, ModelLibrary
from gpt2_prof.measure.engine.jobs import Entrant, OpTimingJob
from gpt2_prof.measure.timing.cold_clock import ColdClock
from gpt2_prof.measure.timing.timer import Clock, Effort, race, wall_clock
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.verifier import (
    GuardedProblem,
    OpTrial,
    PhaseTrial,
    Watch,
    verify_changed_output,
)
from gpt2_prof.ops import OPS, PARTS
from gpt2_prof.ops.op import Operands
from gpt2_prof.ops.torch_calls import tf32
from gpt2_prof.runs.checks import Accuracy, Check
from gpt2_prof.runs.timings import SiteSamples
from gpt2_prof.workloads import forward
from gpt2_prof.workloads.model import TorchGpt2


class OpTimer:
    def __init__(self, job: OpTimingJob, watch: Watch) -> None:
        self.job, self.watch = job, watch
        self.cold_clock = ColdClock() if job.device == "cuda" and job.ops and not job.by_host else None

    @cached_property
    def reference(self) -> TorchGpt2:
        return TorchGpt2.reference(self.job.checkpoint, self.job.device)

    def _verified(self, trial: OpTrial | PhaseTrial) -> Accuracy:
        return (
            verify_changed_output(trial, self.watch) if self.job.changes_output else trial.verify(self.watch)
        )

    def _timed(
        self, blank: SiteSamples, trial: OpTrial | PhaseTrial, peers: Mapping[str, Action], seconds: float
    ) -> SiteSamples | Check:
        """A call keeps its time only if it is right both before and after it is timed."""
        case = VerifyCase(blank.op, blank.site, blank.shape, 16 if self.job.ops else None)
        if not (found := self._verified(trial)).passed:
            return case.result(found)
        clock: Clock = self.cold_clock or wall_clock(trial.library.wait)
        effort = Effort(seconds, fewest=5, most=61, warm_up_s=0, wall_s=3 * seconds)  # verifying warmed it up

        def watched(action: Action) -> float:
            with self.watch():
                return clock(action)

        ms, *of_peers = race([trial.action, *peers.values()], watched, effort)
        if not (found := self._verified(trial)).passed:
            found.cause = "it is right at first, so look for a race, or state that is kept between calls"
            return case.result(found)
        return blank.model_copy(update={"ms": ms, "peer_ms": min(of_peers, key=median, default=[])})

    def _of_site(
        self, name: str, site: str, shape: Shape, entrant: Entrant, library: ModelLibrary, seconds: float
    ) -> SiteSamples | Check:
        op, model = OPS[name], self.job.model
        torch.manual_seed(0)
        problem = op.problem(Operands(model, shape, self.job.device, entrant.precision, site))
        trial = OpTrial(op, GuardedProblem(problem), library, entrant.precision)
        work = problem.work if op.multiplies else Work(0, problem.work.bytes)
        peer, calls = problem.peer() if problem.peer and self.job.with_peer else (None, {})
        blank = SiteSamples(
            op=name, site=site, shape=shape, calls=PARTS[site].calls(model), work=work, peer=peer
        )
        with tf32(entrant.precision == "tf32"):
            return self._timed(blank, trial, {way: Action(call) for way, call in calls.items()}, seconds)

    def _of_pass(self, shape: Shape, entrant: Entrant, library: ModelLibrary) -> SiteSamples | Check:
        name, work = forward.FORWARD, forward.work(shape, self.job.model)
        with ExitStack() as opened:
            opened.enter_context(library.model(self.job.checkpoint))
            trial = PhaseTrial(forward.PASS, shape, self.reference, library, entrant.precision)
            blank = SiteSamples(op=name, site=name, shape=shape, calls=1, work=work)
            found = self._timed(blank, trial, {}, self.job.budget_s)
            with self.watch():
                opened.close()
        return found

    def measure(self, entrant: Entrant, library: ModelLibrary) -> Iterator[SiteSamples | Check]:
        for shape in self.job.shapes:
            ops = (op for op in self.job.ops if (op, shape) not in self.job.left_out)
            sites = [(op, site) for op in ops for site in OPS[op].sites(shape, self.job.model)]
            for op, site in sites:
                yield self._of_site(op, site, shape, entrant, library, self.job.budget_s / len(sites))
            if not self.job.ops:
                yield self._of_pass(shape, entrant, library)
