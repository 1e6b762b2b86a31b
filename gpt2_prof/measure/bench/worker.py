"""The child process that verifies and times one variant's cases for `bench`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import torch

from gpt2_prof.core import PEER_MODES, Dims, ModelConfig, Peer, Shape, Size, Work
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.library import Action, Library, ModelLibrary, Refused
from gpt2_prof.core.words import brief
from gpt2_prof.measure.bench.split_k import launch_split_k, plan_split_k
from gpt2_prof.measure.engine.child import Channel, serve
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn, Remark
from gpt2_prof.measure.timing.loop import Candidate, Outcome, Peers, TimingLoop, rated_work
from gpt2_prof.measure.timing.peers_worker import TorchPeer
from gpt2_prof.measure.timing.timer import Effort
from gpt2_prof.measure.verify.verifier import GuardedProblem, OpTrial, PhaseTrial
from gpt2_prof.ops import OPS
from gpt2_prof.ops.op import Operands
from gpt2_prof.ops.torch_calls import copy_calls, tf32
from gpt2_prof.runs.bench_records import BenchCase, BenchRow, CaseResult
from gpt2_prof.runs.timings import Measurement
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


@dataclass(frozen=True)
class SharedProblem:
    """The data and peers of the cases that are timed in turns with each other."""

    # Makes a case's trial, and the fields of its row that only the trial's maker knows.
    trial_of: Callable[[BenchCase], tuple[OpTrial | PhaseTrial, dict[str, object]]]
    subject: Measurement
    peers: Peers
    precision: str
    take_damage: Callable[[], str] = str  # describes what was written outside the shared outputs, if anything


def result_of(row: BenchRow, outcome: Outcome) -> CaseResult:
    found = outcome.accuracy
    if outcome.timings:
        errors = {"max_error": found.max_error, "rms_error": found.rmse}
        return CaseResult(facts=row.model_copy(update=errors), timings=outcome.timings)
    if outcome.shared_damage:
        problem = f"while this shape's cases are timed, {outcome.shared_damage}"
    elif outcome.was_timed:
        problem = f"right at first, but after repeated calls {found.describe()}"
    else:
        problem = outcome.refusal or found.describe()
    return CaseResult(facts=BenchRow.failed(row.case, problem, refused=bool(outcome.refusal)))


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

    def op_problem(self, first: BenchCase, held: ExitStack) -> SharedProblem:
        op, size, model, library = OPS[first.op], first.shape, ModelConfig(), self.libraries[first.library]
        precision = self.turn.precision
        site = model.matmul_site(size.N, size.K) if isinstance(size, Dims) else ""
        problem = op.problem(Operands(model, size, self.device, precision, site, None, first.group_size))
        data = GuardedProblem(problem)

        def trial_of(case: BenchCase) -> tuple[OpTrial, dict[str, object]]:
            run, facts = problem.launcher(library, data.buffers, held) if problem.launcher else None, {}
            if case.shim == "split_k" and isinstance(size, Dims):
                request = size, str(case.path), case.slices_asked or 0
                schedule, slices, blocks = plan_split_k(library, *request)
                sms = torch.cuda.get_device_properties(0).multi_processor_count
                facts = {"schedule": schedule, "slices": slices, "blocks_per_sm": blocks / sms}
                buffers = [data.buffers.get(name) for name in ("out", "inp", "weight", "bias")]
                run = partial(launch_split_k, library, buffers, *request)
            return OpTrial(op, data, library, precision, run), facts

        work = rated_work(op, problem)
        peer, calls = (
            problem.peer() if problem.peer else (Peer.COPY, copy_calls(int(work.bytes), self.device))
        )
        return SharedProblem(
            trial_of,
            Measurement(variant=first.variant, op=op.name, shape=size, ms=[], work=work),
            Peers.of_op(peer, calls, problem),
            "fp16" if problem.half_limits else precision if op.multiplies else "fp32",
            lambda: next((fault.problem for fault in data.take_faults()), ""),
        )

    def phase_problem(self, first: BenchCase, held: ExitStack) -> SharedProblem:
        phase, shape, model, checkpoint = PHASES[first.op], first.shape, self.peer_model, self.job.checkpoint
        assert model and checkpoint and isinstance(shape, Shape)
        reference = TorchGpt2(model.config, model.converted(torch.float64).weights)
        precision, in_halves = self.turn.precision, self.turn.pass_in_halves

        def trial_of(case: BenchCase) -> tuple[PhaseTrial, dict[str, object]]:
            library = self.libraries[case.library]
            assert isinstance(library, ModelLibrary)
            held.enter_context(library.model(checkpoint))
            return PhaseTrial(phase, shape, reference, library, precision), {}

        peers, work = (
            {Peer.of("torch", precision): ways_to_run(model, phase, shape)},
            phase.work(shape, model.config),
        )
        if in_halves:
            peers[Peer.TORCH_FP16] = ways_to_run(model.converted(torch.float16), phase, shape)
            work = Work(
                work.flops, 0
            )  # its weights and cache may be FP16 in memory, or converted on their way
        if precision == "tf32" and (compiled := self.compiled.get((first.op, shape))):
            peers[Peer.TORCH_COMPILE] = {"reduce-overhead": compiled}
        expected = phase.reference(reference, model.tokens(shape), shape)
        subject = Measurement(
            variant=first.variant,
            workload=WORKLOAD_OF_PHASE[phase.name],
            phase=phase.name,
            shape=shape,
            ms=[],
            work=work,
        )
        return SharedProblem(trial_of, subject, Peers(peers, expected), "fp16" if in_halves else precision)

    def measure(self, cases: Sequence[BenchCase], shared: SharedProblem) -> list[CaseResult]:
        refused, rows, candidates = [], [], []
        for case in cases:
            try:
                trial, facts = shared.trial_of(case)
            except Refused as refusal:
                refused.append(CaseResult(facts=BenchRow.failed(case, str(refusal), refused=True)))
            else:
                rows.append(BenchRow.model_validate(dict(case) | facts | {"precision": shared.precision}))
                candidates.append(Candidate(trial, shared.subject))
        outcomes = self.loop.run(candidates, EFFORT, self.turn.own_streams, shared.peers, shared.take_damage)
        return [*refused, *map(result_of, rows, outcomes)]

    def results(self) -> Iterator[CaseResult]:
        """Measure every case whose library was built, one problem at a time."""
        built = (case for case in self.job.cases if case.library in self.libraries)
        for cases in grouped(built, lambda case: (case.op, case.shape, case.group_size)).values():
            make_problem = self.phase_problem if cases[0].op in PHASES else self.op_problem
            try:
                with tf32(self.turn.precision == "tf32"), ExitStack() as held:
                    yield from self.measure(cases, make_problem(cases[0], held))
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
