"""The child process that verifies and times one variant's cases for `bench`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch

from gpt2_prof.core import PEER_MODES, Dims, ModelConfig, Peer, Precision, Shape, Size, Work
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.library import Action, Library, ModelLibrary
from gpt2_prof.core.words import brief
from gpt2_prof.measure.bench.split_k import launch_split_k, plan_split_k
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn, Remark
from gpt2_prof.measure.timing.cold_clock import ColdClock
from gpt2_prof.measure.timing.contest import Contest
from gpt2_prof.measure.timing.peers_worker import TorchPeer
from gpt2_prof.measure.timing.timer import Clock, wall_clock
from gpt2_prof.measure.verify.verifier import GuardedProblem, OpTrial, PhaseTrial, Trial
from gpt2_prof.ops import OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.ops.torch_calls import copy_calls, tf32
from gpt2_prof.runs.bench_records import BenchCase, BenchRow
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import DECODE
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.workload import Phase


def ways_to_run(model: TorchGpt2, phase: Phase, shape: Shape) -> dict[str, Action]:
    """Which attention is faster for a single query depends on the batch and the precision."""
    ways = {PEER_MODES[mode]: action for mode, action in TorchPeer(model, phase, shape).modes().items()}
    if phase.name == DECODE:
        fused = TorchPeer(replace(model, fuses_decode_attention=True), phase, shape)
        ways["CUDA graph, fused attention"] = fused.modes()["graph"]
    return ways


class Bench:
    def __init__(self, job: BenchJob, op_clock: Clock) -> None:
        """Do the slow set-up, before this child's turn with the GPU begins."""
        self.job, self.device, self.op_clock = job, job.device, op_clock
        self.peer_model = TorchGpt2.peer(job.checkpoint, self.device) if job.checkpoint else None
        self.compiled: dict[tuple[str, Size], Action] = {}
        self.libraries: dict[str, Library] = {}
        self.precision: Precision = "fp32"
        self.pass_in_halves = False
        for dtype in (torch.float32, torch.float64):  # loads cuBLAS
            square = torch.randn(256, 256, dtype=dtype, device=self.device)
            torch.addmm(square[0], square @ square, square)

    def begin(self, turn: BenchTurn) -> None:
        self.precision, self.pass_in_halves = turn.precision, turn.pass_in_halves
        for case in self.job.cases:
            if case.library in turn.libraries.keys() - self.libraries.keys():
                kind = ModelLibrary if case.shim == "model" else Library
                self.libraries[case.library] = kind(turn.libraries[case.library])

    def op_contest(self, first: BenchCase, held: ExitStack) -> Contest:
        op, size, model, library = OPS[first.op], first.shape, ModelConfig(), self.libraries[first.library]
        site = model.matmul_site(size.N, size.K) if isinstance(size, Dims) else ""
        problem = op.problem(Operands(model, size, self.device, self.precision, site, None, first.group_size))
        data = GuardedProblem(problem)

        def enter(case: BenchCase) -> tuple[Trial, dict[str, object]]:
            run, facts = problem.launcher(library, data.buffers, held) if problem.launcher else None, {}
            if case.shim == "split_k" and isinstance(size, Dims):
                request = size, str(case.path), case.slices_asked or 0
                schedule, slices, blocks = plan_split_k(library, *request)
                sms = torch.cuda.get_device_properties(0).multi_processor_count
                facts = {"schedule": schedule, "slices": slices, "blocks_per_sm": blocks / sms}
                buffers = [data.buffers.get(name) for name in ("out", "inp", "weight", "bias")]
                run = partial(launch_split_k, library, buffers, *request)
            return OpTrial(op, data, library, self.precision, run), facts

        moved = problem.work.bytes
        peer, calls = problem.peer() if problem.peer else (Peer.COPY, copy_calls(int(moved), self.device))
        peers = {peer: {name: Action(call) for name, call in calls.items()}}
        work = problem.work if op.multiplies else Work(0, moved)
        precision = "fp16" if problem.half_limits else self.precision if op.multiplies else "fp32"
        return Contest(enter, peers, problem.expected, work, precision, self.op_clock, data.take_damage)

    def phase_contest(self, first: BenchCase, held: ExitStack) -> Contest:
        phase, shape, model, checkpoint = PHASES[first.op], first.shape, self.peer_model, self.job.checkpoint
        assert model and checkpoint and isinstance(shape, Shape)
        reference = TorchGpt2(model.config, model.converted(torch.float64).weights)

        def enter(case: BenchCase) -> tuple[Trial, dict[str, object]]:
            library = self.libraries[case.library]
            assert isinstance(library, ModelLibrary)
            held.enter_context(library.model(checkpoint))
            return PhaseTrial(phase, shape, reference, library, self.precision), {}

        peers = {Peer.of("torch", self.precision): ways_to_run(model, phase, shape)}
        if self.pass_in_halves:
            peers[Peer.TORCH_FP16] = ways_to_run(model.converted(torch.float16), phase, shape)
        if self.precision == "tf32" and (compiled := self.compiled.get((first.op, shape))):
            peers[Peer.TORCH_COMPILE] = {"reduce-overhead": compiled}
        expected = phase.reference(reference, model.tokens(shape), shape)
        clock = wall_clock(self.libraries[first.library].wait)
        work = phase.work(shape, model.config)
        if not self.pass_in_halves:
            return Contest(enter, peers, expected, work, self.precision, clock)
        # Its weights and cache may be FP16 in memory, or be converted on their way, so its bytes are unknown.
        return Contest(enter, peers, expected, Work(work.flops, 0), "fp16", clock)

    def rows(self) -> Iterator[BenchRow]:
        """The cases of one problem share its data, and take turns with each other as well as the peers."""
        built = (case for case in self.job.cases if case.library in self.libraries)
        groups = grouped(built, lambda case: (case.op, case.shape, case.group_size))
        for cases in groups.values():
            contest = self.phase_contest if cases[0].op in PHASES else self.op_contest
            try:
                with tf32(self.precision == "tf32"), ExitStack() as held:
                    yield from contest(cases[0], held).rows(cases)
            except torch.OutOfMemoryError:
                problem = "the GPU has no room for this with its float64 reference; use a smaller shape"
                yield from (BenchRow.failed(case, problem, refused=True) for case in cases)
            torch.cuda.empty_cache()  # our kernels allocate for themselves


@torch.no_grad()
def run_bench(job: BenchJob, channel: Channel) -> None:
    torch.seed()
    bench = Bench(job, ColdClock())
    if bench.peer_model and (shape := job.compiled_shape):
        try:
            bench.compiled[FORWARD, shape] = TorchPeer(bench.peer_model, PHASES[FORWARD], shape).compiled()
        except Exception as error:  # Triton or its C compiler may be missing; the other peers remain
            channel.post(Remark(text=f"torch.compile failed, so it has no row: {brief(str(error))}"))
    torch.cuda.synchronize()
    turn = channel.await_turn(BenchTurn)
    try:
        with channel.in_kernels():
            bench.begin(turn)
            for row in bench.rows():
                channel.post(row)
    except RuntimeError as error:
        sys.exit(str(error).partition("\n")[0])


if __name__ == "__main__":
    serve(BenchJob, run_bench)
