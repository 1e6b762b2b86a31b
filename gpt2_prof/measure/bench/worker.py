"""The child process that verifies and times one variant's cases for `bench`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from gpt2_prof.core import PEER_MODES, Dims, ModelConfig, Peer, Shape, Size, Work
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.library import Action, Library, ModelLibrary
from gpt2_prof.core.words import brief
from gpt2_prof.measure.bench.split_k import launch_split_k, plan_split_k
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn, Remark
from gpt2_prof.measure.timing.loop import Candidate, CandidateResult, Peers, TimingLoop, rated_work
from gpt2_prof.measure.timing.peers_worker import TorchPeer
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.measure.verify.trials import GuardedCase, OpTrial, PhaseTrial
from gpt2_prof.ops import OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.ops.torch_calls import copy_calls, tf32
from gpt2_prof.runs.bench_records import BenchCase, BenchRow, CaseResult
from gpt2_prof.runs.timings import Measurement, Scenario
from gpt2_prof.workloads import PHASES, WORKLOAD_OF_PHASE
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import DECODE
from gpt2_prof.workloads.model import TorchGpt2
from gpt2_prof.workloads.workload import Phase

EFFORT = Effort(0.2, fewest=5, most=121, warm_up_s=0)  # verifying has warmed the GPU up


def ways_to_run(model: TorchGpt2, phase: Phase, shape: Shape) -> dict[str, Action]:
    """Return PyTorch's ways to run a phase. Which attention decodes faster depends on batch and precision."""
    ways = {PEER_MODES[mode]: action for mode, action in TorchPeer(model, phase, shape).modes().items()}
    if phase.name == DECODE:
        fused = TorchPeer(replace(model, fuses_decode_attention=True), phase, shape)
        ways["CUDA graph, fused attention"] = fused.modes()["graph"]
    return ways


class Lineup(NamedTuple):
    """The cases of one op and shape. They share their data, and are timed in turns with the peers."""

    candidates: list[Candidate]
    peers: Peers
    precision: str


class Bench:
    def __init__(self, job: BenchJob) -> None:
        """Do the slow set-up, before this child's turn with the GPU begins."""
        self.job, self.device, self.loop = job, job.device, TimingLoop(job.device)
        self.peer_model = TorchGpt2.peer(job.checkpoint, self.device) if job.checkpoint else None
        self.compiled: dict[tuple[str, Size], Action] = {}
        self.libraries: dict[str, Library] = {}
        self.turn = BenchTurn(libraries={}, precision="fp32")
        for dtype in (torch.float32, torch.float64):  # loads cuBLAS
            square = torch.randn(256, 256, dtype=dtype, device=self.device)
            torch.addmm(square[0], square @ square, square)

    def begin(self, turn: BenchTurn) -> None:
        self.turn = turn
        for case in self.job.cases:
            if case.library in turn.libraries.keys() - self.libraries.keys():
                kind = ModelLibrary if case.shim == "model" else Library
                self.libraries[case.library] = kind(turn.libraries[case.library])

    def op_group(self, cases: Sequence[BenchCase], held: ExitStack) -> Lineup:
        first, model, precision = cases[0], ModelConfig(), self.turn.precision
        op, size, library = OPS[first.op], first.shape, self.libraries[first.library]
        site = model.matmul_site(size.N, size.K) if isinstance(size, Dims) else ""
        op_case = op.make_case(
            Operands(model, size, self.device, precision, site, group_size=first.group_size)
        )
        data, work = GuardedCase(op_case), rated_work(op, op_case)
        subject = Measurement(variant=first.variant, op=op.name, shape=size, ms=[], work=work)

        def candidate(case: BenchCase) -> Candidate:
            run = op_case.launcher(library, data.buffers, held) if op_case.launcher else None
            if request := case.split_k_request:
                buffers = [data.buffers.get(name) for name in ("out", "inp", "weight", "bias")]
                run = partial(launch_split_k, library, buffers, *request)
            return Candidate(OpTrial(op, data, library, precision, run), subject)

        peer = op_case.peer() if op_case.peer else (Peer.COPY, copy_calls(int(work.bytes), self.device))
        label = "fp16" if op_case.half_limits else precision if op.multiplies else "fp32"
        return Lineup(list(map(candidate, cases)), Peers.of_op(*peer, op_case), label)

    def phase_group(self, cases: Sequence[BenchCase], held: ExitStack) -> Lineup:
        first, model, checkpoint = cases[0], self.peer_model, self.job.checkpoint
        phase, shape, precision = PHASES[first.op], first.shape, self.turn.precision
        assert model and checkpoint and isinstance(shape, Shape)
        reference = TorchGpt2(model.config, model.converted(torch.float64).weights)
        work = phase.work(shape, model.config)
        peers = {Peer.of("torch", precision): ways_to_run(model, phase, shape)}
        if self.turn.pass_in_halves:
            peers[Peer.TORCH_FP16] = ways_to_run(model.converted(torch.float16), phase, shape)
            # Its weights and cache may be FP16 in memory, or be converted, so its bytes are unknown.
            work = Work(work.flops, 0)
        if precision == "tf32" and (compiled := self.compiled.get((first.op, shape))):
            peers[Peer.TORCH_COMPILE] = {"reduce-overhead": compiled}
        expected = phase.reference(reference, model.tokens(shape), shape)
        scenario = Scenario(workload=WORKLOAD_OF_PHASE[phase.name], phase=phase.name, shape=shape)
        subject = Measurement(**dict(scenario), variant=first.variant, ms=[], work=work)

        def candidate(case: BenchCase) -> Candidate:
            library = self.libraries[case.library]
            assert isinstance(library, ModelLibrary)
            held.enter_context(library.model(checkpoint))
            return Candidate(PhaseTrial(phase, shape, reference, library, precision), subject)

        label = "fp16" if self.turn.pass_in_halves else precision
        return Lineup(list(map(candidate, cases)), Peers(peers, expected), label)

    def _result(self, case: BenchCase, outcome: CandidateResult, precision: str) -> CaseResult:
        if not (found := outcome.accuracy).passed:
            problem = found.problem if outcome.refused else found.describe()
            return CaseResult(facts=BenchRow.failed(case, problem, outcome.refused))
        facts = {**dict(case), "precision": precision, "max_error": found.max_error, "rms_error": found.rmse}
        if request := case.split_k_request:
            schedule, slices, blocks = plan_split_k(self.libraries[case.library], *request)
            sms = torch.cuda.get_device_properties(0).multi_processor_count
            facts |= {"schedule": schedule, "slices": slices, "blocks_per_sm": blocks / sms}
        return CaseResult(facts=BenchRow(**facts), timings=list(outcome.timings))

    def measure(self, cases: Sequence[BenchCase], group: Lineup) -> list[CaseResult]:
        own_streams = cases[0].library in self.turn.with_own_streams
        outcomes = self.loop.run(group.candidates, EFFORT, own_streams, group.peers)
        return [self._result(*pair, group.precision) for pair in zip(cases, outcomes, strict=True)]

    def results(self) -> Iterator[CaseResult]:
        """Measure every case whose library was built, one op and shape at a time."""
        built = (case for case in self.job.cases if case.library in self.libraries)
        for cases in grouped(built, lambda case: (case.op, case.shape, case.group_size)).values():
            make_group = self.phase_group if cases[0].op in PHASES else self.op_group
            try:
                with tf32(self.turn.precision == "tf32"), ExitStack() as held:
                    yield from self.measure(cases, make_group(cases, held))
            except torch.OutOfMemoryError:
                problem = "the GPU has no room for this with its float64 reference; use a smaller shape"
                yield from (CaseResult(facts=BenchRow.failed(case, problem, refused=True)) for case in cases)
            torch.cuda.empty_cache()  # our kernels allocate for themselves


@torch.no_grad()
def run_bench(job: BenchJob, channel: Channel) -> None:
    torch.seed()
    bench = Bench(job)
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
            for result in bench.results():
                channel.post(result)
    except RuntimeError as error:
        sys.exit(str(error).partition("\n")[0])


if __name__ == "__main__":
    serve(BenchJob, run_bench)
