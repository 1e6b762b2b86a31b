"""The child process that takes one variant through its verification cases."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from pydantic import BaseModel

from gpt2_prof.core import Work
from gpt2_prof.core.cublas import Cublas
from gpt2_prof.core.library import ModelLibrary
from gpt2_prof.measure.engine.bare_call import call_of
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import Starting, VerifyJob
from gpt2_prof.measure.verify.cases import VerifyCase
from gpt2_prof.measure.verify.op_checks import MOST_EXAMINED, OpChecker
from gpt2_prof.measure.verify.pass_checks import PassChecker
from gpt2_prof.measure.verify.scan import SLOW_S, Scanner, ScanPlan
from gpt2_prof.measure.verify.trials import Watch
from gpt2_prof.ops import OPS, STANDALONE_OPS
from gpt2_prof.ops.op import Group, Operands
from gpt2_prof.runs.checks import Check, Visit
from gpt2_prof.workloads import PHASES, WORKLOADS
from gpt2_prof.workloads.forward import PASS
from gpt2_prof.workloads.generate import DECODE, GENERATE
from gpt2_prof.workloads.hard_weights import small_config
from gpt2_prof.workloads.model import TorchGpt2

MOST_SPARE_SHARE = 1 / 32  # of the GPU's memory, that torch may keep from the model and from other processes
ATTENTION = (Group.ATTENTION, Group.ATTENTION_PRODUCTS)
LARGEST_TILE = 128  # of keys


def _cost(work: Work, case: VerifyCase, loops_over_keys: bool) -> float:
    """Rank a case as a visit. One tile of keys comes last, since a race between tiles needs two."""
    is_one_tile = loops_over_keys and case.shape.T <= LARGEST_TILE
    return (work.flops + work.bytes) * (1 + case.shape.new) * (1e6 if is_one_tile else 1)


def _is_large(case: VerifyCase) -> bool:
    return case.shape.B * case.shape.length > 1000


def _free_spare_memory(plan: ScanPlan | None) -> None:
    memory_bytes = (plan and plan.memory_bytes) or torch.cuda.mem_get_info()[1]
    if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_SPARE_SHARE * memory_bytes:
        torch.cuda.empty_cache()


class Verifier:
    def __init__(
        self,
        job: VerifyJob,
        watch: Watch = nullcontext,
        reference: TorchGpt2 | None = None,
        library: ModelLibrary | None = None,
        post: Callable[[BaseModel], None] = lambda _: None,
    ) -> None:
        """A process that has already loaded the reference or the library passes them in."""
        self.job, self.post, self.done = job, post, list(job.done)
        reference = reference or TorchGpt2.reference(job.checkpoint, job.device)
        self.library = library or ModelLibrary(job.library)
        self.library.launched()
        self.ops = OpChecker(job, watch, reference, self.library)
        self.passes = PassChecker(job, watch, reference, self.library)
        self.least_work: dict[str, float] = {}  # of the cases that have launched each kernel

    def _offer(self, kernels: list[str], work: float, visit: Callable[..., Visit]) -> None:
        """Post a way for the sanitizers to reach these kernels, if it is the cheapest so far for one."""
        if cheapest := [kernel for kernel in kernels if work < self.least_work.get(kernel, math.inf)]:
            self.least_work |= dict.fromkeys(cheapest, work)
            self.post(visit(kernels=kernels, work=work))

    def _of_op(self, case: VerifyCase) -> Check:
        op_case = self.ops.op_case(case)
        check = case.result(self.ops.check(case, op_case), self.library.launched())
        if case.shape.new and not case.hard:
            model = small_config(self.ops.reference.config)
            shape = replace(case.shape, new=min(2, model.max_positions - case.shape.T))
            work = _cost(PASS.work(shape, model), case, loops_over_keys=True)
            self._offer(check.kernels, work, partial(Visit, phase=DECODE, shape=shape, model=model))
        elif not case.hard:
            call = partial(call_of, case.op, case.site, case.shape, op_case, case.alignment or 16)
            work = _cost(
                op_case.work,
                case,
                loops_over_keys=any(part.group in ATTENTION for part in OPS[case.op].parts),
            )
            self._offer(check.kernels, work, lambda **fields: Visit(call=call(), **fields))
        return check

    def _of_workload(self, case: VerifyCase) -> Check:
        failures = [check for check in self.done if not (check.passed or check.op in STANDALONE_OPS)]
        ops_pass = all(check.op in WORKLOADS for check in failures)
        found = self.passes.check(case, examine=ops_pass and len(failures) < MOST_EXAMINED)
        _, reference, library = self.passes.model(case)
        check = case.result(found, library.launched())
        if not case.hard:
            work = _cost(PASS.work(case.shape, reference.config), case, loops_over_keys=case.op == GENERATE)
            phase = DECODE if case.op == GENERATE else PHASES.get(case.site, PASS).name
            visit = partial(Visit, phase=phase, shape=case.shape, model=reference.config)
            self._offer(check.kernels, work, visit)
        return check

    def _check(self, case: VerifyCase) -> Check:
        began = time.monotonic()
        check = self._of_workload(case) if case.op in WORKLOADS else self._of_op(case)
        check.slow = case.scanned and time.monotonic() - began > SLOW_S
        if self.job.device == "cuda" and (_is_large(case) or case.op in WORKLOADS):
            _free_spare_memory(self.job.scan)
        return check

    def checks(self, turn: Callable[[bool], AbstractContextManager[object]] = nullcontext) -> Iterator[Check]:
        """`turn` is told whether a case needs the GPU alone. Beside others, a slow call may look hung."""
        usual = (case for case in self.job.cases if case.is_due(self.done))
        for case in chain(usual, Scanner.cases_after(self.job.scan, self.done)):
            self.post(Starting(case=case))
            with turn(_is_large(case) and (case.op in WORKLOADS or not case.scanned)):
                self.done.append(self._check(case))
            yield self.done[-1]


def verify_cases(job: VerifyJob, channel: Channel) -> None:
    verifier = Verifier(job, channel.in_kernels, post=channel.post)
    if cublas := Cublas.called_by(verifier.library):
        channel.post(cublas)
    for op, site, shape, model in job.calls:
        channel.post(
            call_of(
                op, site, shape, OPS[op].make_case(Operands(model, shape, job.device, job.precision, site))
            )
        )
    for check in verifier.checks(channel.turn_for):
        channel.post(check)


if __name__ == "__main__":
    serve(VerifyJob, verify_cases)
