"""The child process that measures one variant's cases. With no cases, it measures the ceilings."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import torch

from gpt2_prof.bench import ops, prototypes
from gpt2_prof.bench.bindings import Prototypes, SplitK
from gpt2_prof.bench.contest import Contest
from gpt2_prof.bench.forward import Forward
from gpt2_prof.bench.problem import Problem
from gpt2_prof.bench.relay import Mailbox
from gpt2_prof.bench.request import Dims, parse_shape
from gpt2_prof.bench.results import Case, Job, Row, Turn
from gpt2_prof.bench.timing import ColdClock, wall_clock
from gpt2_prof.core.model import Shape
from gpt2_prof.measure.ceilings import measure_ceilings, tf32
from gpt2_prof.measure.library import KernelFault, Library, ModelLibrary

DEVICE = "cuda"


class Bench:
    def __init__(self, turn: Turn, forward: Forward | None) -> None:
        self.turn, self.forward = turn, forward
        self.sms = torch.cuda.get_device_properties(0).multi_processor_count

    @cached_property
    def models(self) -> dict[str, ModelLibrary]:
        paths = self.turn.libraries
        return {layout: ModelLibrary(paths[layout]) for layout in ("aligned", "packed") if layout in paths}

    def loaded(self, name: str) -> ctypes.CDLL:
        return ctypes.CDLL(str(self.turn.libraries[name]))

    def wait(self) -> None:
        torch.cuda.synchronize()
        for library in self.models.values():
            library.wait()

    def problem(self, case: Case, held: ExitStack) -> Problem:
        shape, precision = parse_shape(case.shape), self.turn.precision
        if isinstance(shape, Dims):
            if case.op == "matmul":
                library = (
                    SplitK(self.loaded("split_k"))
                    if "split_k" in self.turn.libraries
                    else self.models["aligned"]
                )
                return ops.matmul(library, shape, precision, DEVICE, self.sms)
            kernels = Prototypes(self.loaded("prototypes"))
            if case.group_size:
                return prototypes.int4(kernels, shape, case.group_size, DEVICE)
            if case.op == "matmul-gather":
                return prototypes.gather(kernels, shape, DEVICE, held)
            return prototypes.shared_output(kernels, shape, DEVICE)
        if case.op == "forward" and self.forward:
            return self.forward.problem(self.models, shape, precision, held)
        if case.op == "softmax":
            return ops.softmax_problem(Library(self.turn.libraries["softmax"]), shape, DEVICE)
        problem: Problem = getattr(ops.Ops(self.models["aligned"], precision, DEVICE), case.op)(shape)
        return problem

    def rows(self, cases: list[Case], cold_clock: ColdClock) -> Iterator[Row]:
        """Cases of one problem share its data, and race each other as well as the peers."""
        groups: dict[tuple[str, str, int | None], list[Case]] = {}
        for case in cases:
            groups.setdefault((case.op, case.shape, case.group_size), []).append(case)
        for group in groups.values():
            clock = wall_clock if group[0].op == "forward" else cold_clock
            try:
                with tf32(self.turn.precision == "tf32"), ExitStack() as held:
                    yield from Contest(self.problem(group[0], held), clock, self.wait).rows(group)
            except torch.OutOfMemoryError:
                problem = "the GPU has no room for this with its float64 reference; use a smaller shape"
                yield from (Row.failed(case, problem, refused=True) for case in group)
            cold_clock.spins.clear()  # its keys hold the problem's memory
            torch.cuda.empty_cache()  # our kernels allocate for themselves


def warm_up() -> None:
    """The slow first uses, which would otherwise come out of this child's turn."""
    for dtype in (torch.float32, torch.float64):
        square = torch.randn(256, 256, dtype=dtype, device=DEVICE)
        torch.addmm(square[0], square @ square, square)


@torch.no_grad()
def main() -> None:
    mailbox = Mailbox(Path(sys.argv[1]))
    job, remark = Job.model_validate_json(mailbox.job.read_text()), ""
    torch.seed()
    warm_up()
    forward, cold_clock = Forward(job.checkpoint, DEVICE) if job.checkpoint else None, ColdClock()
    if forward and job.compiled_shape:
        try:
            forward.compile(Shape.parse(job.compiled_shape))
        except Exception as error:  # Triton or its C compiler may be missing; the other peers remain
            remark = f"torch.compile failed, so it has no row: {' '.join(str(error).split())[:300]}"
    torch.cuda.synchronize()
    turn = Turn.model_validate_json(mailbox.await_turn(remark))
    if not job.cases:
        mailbox.post(json.dumps(measure_ceilings(turn.libraries["ceilings"])))
        return
    try:
        for row in Bench(turn, forward).rows(
            [case for case in job.cases if case.library in turn.libraries], cold_clock
        ):
            mailbox.post(row.model_dump_json())
    except (KernelFault, RuntimeError) as error:
        sys.exit(str(error).partition("\n")[0])


if __name__ == "__main__":
    main()
    os._exit(0)  # the next child is waiting, and torch takes a second to unload
