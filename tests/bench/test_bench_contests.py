"""Verifying and timing for `bench`, with stand_in.cpp for the kernels and the CPU for the GPU."""

from contextlib import ExitStack
from unittest.mock import Mock

import pytest
import torch

from gpt2_prof.core import Peer, Timing
from gpt2_prof.core.library import Action, Refused
from gpt2_prof.core.processes import Ending
from gpt2_prof.measure.bench import worker
from gpt2_prof.measure.bench.runner import rows_for
from gpt2_prof.measure.bench.table import heading
from gpt2_prof.measure.bench.worker import Bench
from gpt2_prof.measure.engine.child import Channel, ChildOutcome
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn
from gpt2_prof.measure.timing import peers_worker
from gpt2_prof.measure.timing.timer import Effort, race, wall_clock
from gpt2_prof.runs.bench_records import BenchCase

MATMUL = BenchCase(op="matmul", variant="baseline", shape="35x70x20")


def case_of(op):
    return MATMUL if op == "matmul" else BenchCase(op=op, variant="baseline", shape="2x5")


class Contest:
    """The cases of one op and shape, whose trials and peers a test may change before they are measured."""

    def __init__(self, library, cases, clock):
        self.cases, self.bench = cases, Bench(BenchJob(cases=cases, device="cpu"))
        self.bench.loop.gpu_clock = clock
        self.bench.begin(BenchTurn(libraries={"model": library}, precision="fp32"))
        self.group = self.bench.op_group(cases, ExitStack())
        self.trial = self.group.candidates[0].trial

    def results(self):
        return self.bench.measure(self.cases, self.group)

    def rows(self):
        return [row for result in self.results() for row in result.rows()]

    def against(self, calls):
        self.group = self.group._replace(peers=self.group.peers._replace(calls={Peer.CUBLAS_FP32: calls}))
        return self


@pytest.fixture
def contest_of(cpu_library):
    return lambda op, clock=lambda _: 50, more=(): Contest(cpu_library, [case_of(op), *more], clock)


def only_row(contest):
    (row,) = contest.rows()
    return row


def followed_by(contest, change):
    """The same contest, where `change(out)` follows each call of ours."""
    call = contest.trial.action.run
    contest.trial.action = Action(lambda: (call(), change(contest.trial.data.buffers["out"])))
    return contest


@pytest.mark.parametrize(
    ("op", "peer", "moved"),
    [
        ("matmul", "cublas-fp32", 4 * (35 * 20 + 70 * 20 + 35 * 70)),
        ("layernorm", "copy", 4 * 768 * 22),
        ("residual", "copy", 4 * 768 * 30),
        ("gelu", "copy", 4 * 3072 * 20),
        ("attention", "torch-fp32", 4 * 768 * 40),
    ],
)
def test_a_right_kernel_gets_a_time_beside_its_peer(contest_of, op, peer, moved):
    row = only_row(contest_of(op, wall_clock(lambda: None)))
    assert (row.verified, row.peer, row.problem) == (True, peer, None)
    assert row.ratio == pytest.approx(row.peer_ms / row.ms)
    assert row.gb_per_s * row.ms * 1e6 == pytest.approx(moved)


@pytest.mark.parametrize(
    ("bug", "op", "words"),
    [
        ("partial-tile", "matmul", "never written"),
        ("no-bias", "matmul", "the bias is left out"),
        ("some-rows", "layernorm", "never written"),
        ("mean-per-row", "layernorm", "past the end of `mean`"),
        ("no-mask", "attention", "the causal mask is lost"),
        ("one-value", "residual", "1 of 7,680 values are wrong"),
        ("erf-gelu", "gelu", "erf form"),
        ("clobber", "residual", "overwrites its input"),
    ],
)
def test_a_wrong_kernel_gets_no_time(contest_of, monkeypatch, bug, op, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    row = only_row(contest_of(op))
    assert (row.verified, row.ms, row.peer_ms, row.ratio) == (False, None, None, None)
    assert words in row.problem


def test_a_write_past_the_output_is_caught(contest_of):
    def stray(out):
        out.as_strided((35 * 70 + 1,), (1,))[-1] = 0

    assert "past the end of `out`" in only_row(followed_by(contest_of("matmul"), stray)).problem


def test_a_kernel_that_goes_wrong_while_it_is_timed_gets_no_time(contest_of):
    drift = iter(range(1000))
    contest = followed_by(contest_of("matmul", wall_clock(lambda: None)), lambda out: out.add_(next(drift)))
    assert "it is right at first" in only_row(contest).problem


def test_a_stray_write_during_timing_costs_every_case_that_shares_the_buffers(contest_of):
    def straying_clock(_):
        contest.trial.data.guarded["out"].after[0] = 0
        return 50

    contest = contest_of("matmul", straying_clock, [MATMUL.model_copy(update={"slices_asked": 2})])
    rows = contest.rows()
    assert [(row.ms, "past the end of `out`" in row.problem) for row in rows] == [(None, True)] * 2


def test_a_refusal_costs_only_its_own_case(contest_of):
    def refuse():
        raise Refused("too many slices; ask for fewer")

    contest = contest_of("matmul", more=[MATMUL.model_copy(update={"slices_asked": 9})])
    contest.trial.action = Action(refuse)
    rows = contest.rows()
    assert [(row.verified, row.refused) for row in rows] == [(False, True), (True, None)]
    assert rows[0].problem == "too many slices; ask for fewer"


def test_a_peer_that_skips_work_is_not_raced(contest_of):
    with pytest.raises(RuntimeError, match="lazy"):
        only_row(contest_of("matmul").against({"lazy": Action(lambda: torch.zeros(35, 70))}))


def test_a_case_that_was_never_reported_is_unverified(contest_of, tmp_path):
    channel, lost = Channel(tmp_path), case_of("gelu")
    channel.post(*contest_of("matmul").results())
    with channel.journal.open("a") as journal:
        journal.write('{"state": "ker')
    rows = rows_for([MATMUL, lost], ChildOutcome(Ending(3, "it crashed"), channel.entries()), {})
    assert [(row.verified, row.ms, row.clock) for row in rows] == [(True, 50, "gpu"), (False, None, None)]
    assert "it crashed" in rows[1].problem


def test_a_pass_is_timed_by_the_wall_clock(cpu_library, tiny_checkpoint, monkeypatch):
    monkeypatch.setattr(peers_worker, "replayed", lambda call: call)
    monkeypatch.setattr(peers_worker.os, "environ", {})
    case = BenchCase(op="forward", variant="baseline", shape="2x5")
    bench = Bench(BenchJob(cases=[case], checkpoint=tiny_checkpoint, device="cpu"))
    bench.begin(BenchTurn(libraries={"model": cpu_library}, precision="fp32"))
    ((row,),) = (result.rows() for result in bench.results())
    assert (row.verified, row.peer, row.clock) == (True, "torch-fp32", "wall")
    assert row.peer_call in ("eager", "CUDA graph") and heading(row) == "baseline forward, against torch-fp32"


def test_a_split_k_case_is_launched_and_planned_as_it_asks(cpu_library, monkeypatch):
    case, asked = MATMUL.model_copy(update={"path": "serial", "slices_asked": 9}), []

    def launch(library, buffers, dims, *request):
        asked.append(request)
        library.call("gpt2prof_matmul", *buffers, 1, dims.M, dims.K, dims.N)

    monkeypatch.setattr(worker, "launch_split_k", launch)
    monkeypatch.setattr(worker, "plan_split_k", lambda _, __, mode, slices: (mode, slices - 1, 6))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(multi_processor_count=4))
    bench = Bench(BenchJob(cases=[case], device="cpu"))
    bench.begin(BenchTurn(libraries={"split_k": cpu_library}, precision="fp32"))
    ((row,),) = (result.rows() for result in bench.results())
    assert (row.verified, row.case, set(asked)) == (True, case, {("serial", 9)})
    assert (row.schedule, row.slices, row.blocks_per_sm) == ("serial", 8, 1.5)


def test_the_peers_fastest_call_counts(contest_of):
    calls = {"slow": Action(lambda: 9), "fast": Action(lambda: 3)}
    row = only_row(contest_of("matmul", clock=lambda action: action.run() or 2).against(calls))
    assert (row.ms, row.peer_ms, row.peer_call, row.ratio) == (2, 3, "fast", 1.5)
    assert row.tflops == pytest.approx(2 * 35 * 70 * 20 / 2e-3 / 1e12)
    shared = row.with_shares({"fp32_flops_per_s": 4e12 * row.tflops, "dram_bytes_per_s": 2e9 * row.gb_per_s})
    assert (shared.compute_share, shared.dram_share) == pytest.approx((0.25, 0.5))


def test_actions_take_turns_and_none_is_always_first():
    order = []
    actions = [Action(lambda name=name: order.append(name) or 50) for name in "abc"]
    samples = race(actions, lambda action: action.run(), Effort(0.2, fewest=5, warm_up_s=0))
    rounds = ["".join(order[first : first + 3]) for first in range(0, len(order), 3)]
    assert all(sorted(names) == ["a", "b", "c"] for names in rounds) and len(set(rounds)) > 2
    assert len(rounds) == 6 and samples == [[50] * 5] * 3  # the first round does not count


def test_the_wall_clock_leaves_out_the_preparation_and_waits_on_both_sides():
    events = []
    wall_clock(lambda: events.append("wait"))(
        Action(lambda: events.append("run"), lambda: events.append("prepare"))
    )
    assert events == ["prepare", "wait", "run", "wait"]


def test_one_stall_does_not_move_a_timing():
    assert Timing.of([[9, 10, 10, 11, 900]]) == Timing(10, 0.05, rounds=1, samples=5)
