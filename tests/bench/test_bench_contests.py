"""Verifying and timing, with stand_in.cpp for the kernels and the CPU for the GPU."""

import time
from dataclasses import replace

import pytest
import torch
from stand_in import compile_library

from gpt2_prof.bench import ops
from gpt2_prof.bench.bindings import Refused
from gpt2_prof.bench.contest import Contest
from gpt2_prof.bench.request import Dims
from gpt2_prof.bench.results import Case
from gpt2_prof.bench.timing import Timing, race
from gpt2_prof.core.model import Shape
from gpt2_prof.measure.library import ModelLibrary

CASE = Case(op="matmul", variant="baseline", shape="35x70x20")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return ModelLibrary(compile_library(tmp_path_factory.mktemp("stand-in") / "model.so"))


def cpu_clock(call):
    began = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - began)


def problem_of(library, op):
    if op == "matmul":
        return ops.matmul(library, Dims.parse(CASE.shape), "fp32", "cpu", sms=1)
    return getattr(ops.Ops(library, "fp32", "cpu"), op)(Shape(2, 5))


def only_row(problem, clock=cpu_clock):
    (row,) = Contest(problem, clock, wait=lambda: None).rows([CASE])
    return row


def with_call(problem, change):
    """The same problem, where `change(entry)` follows each call of ours."""
    entry = problem.entry(CASE)
    return replace(problem, entry=lambda _: replace(entry, call=lambda: (entry.call(), change(entry))))


@pytest.mark.parametrize(
    ("op", "peer", "moved"),
    [
        ("matmul", "cublas-fp32", 4 * (35 * 20 + 70 * 20 + 70 + 35 * 70)),
        ("layernorm", "copy", 4 * 768 * 22),
        ("residual", "copy", 4 * 768 * 30),
        ("gelu", "copy", 4 * 3072 * 20),
        ("attention", "torch-fp32", 4 * 768 * 40),
    ],
)
def test_a_right_kernel_gets_a_time_beside_its_peer(library, op, peer, moved):
    row = only_row(problem_of(library, op))
    assert (row.verified, row.peer, row.problem) == (True, peer, None)
    assert row.ratio == pytest.approx(row.peer_ms / row.ms)
    assert row.gb_per_s * row.ms * 1e6 == pytest.approx(moved)


@pytest.mark.parametrize(
    ("bug", "op", "words"),
    [
        ("partial-tile", "matmul", "unwritten"),
        ("no-bias", "matmul", "wrong against float64"),
        ("some-rows", "layernorm", "unwritten"),
        ("no-mask", "attention", "wrong against float64"),
        ("one-value", "residual", "wrong against float64"),
        ("erf-gelu", "gelu", "wrong against float64"),
        ("clobber", "residual", "after repeated calls"),
    ],
)
def test_a_wrong_kernel_gets_no_time(library, monkeypatch, bug, op, words):
    monkeypatch.setenv("STAND_IN_BUG", bug)
    row = only_row(problem_of(library, op))
    assert (row.verified, row.ms, row.peer_ms, row.ratio) == (False, None, None, None)
    assert words in row.problem


def test_a_write_past_the_output_is_caught(library):
    def stray(entry):
        entry.output().as_strided((35 * 70 + 1,), (1,))[-1] = 0

    assert "outside its output" in only_row(with_call(problem_of(library, "matmul"), stray)).problem


def test_a_refusal_costs_only_its_own_case(library):
    problem, impossible = problem_of(library, "matmul"), CASE.model_copy(update={"slices_asked": 9})

    def entry(case):
        if case == impossible:
            raise Refused("too many slices; ask for fewer")
        return problem.entry(case)

    rows = Contest(replace(problem, entry=entry), cpu_clock, lambda: None).rows([impossible, CASE])
    assert [(row.verified, row.refused) for row in rows] == [(False, True), (True, None)]


def test_a_peer_that_skips_work_is_not_raced(library):
    problem = replace(
        problem_of(library, "matmul"), peers={"cublas-fp32": {"lazy": lambda: torch.zeros(35, 70)}}
    )
    with pytest.raises(RuntimeError, match="lazy"):
        only_row(problem)


def test_the_peers_fastest_call_counts(library):
    problem = replace(
        problem_of(library, "matmul"), peers={"cublas-fp32": {"slow": lambda: 9, "fast": lambda: 3}}
    )
    row = only_row(problem, clock=lambda call: call() or 2)
    assert (row.ms, row.peer_ms, row.peer_call, row.ratio) == (2, 3, "fast", 1.5)
    assert row.tflops == pytest.approx(2 * 35 * 70 * 20 / 2e-3 / 1e12)
    shared = row.with_shares({"fp32_flops_per_s": 4e12 * row.tflops, "dram_bytes_per_s": 2e9 * row.gb_per_s})
    assert (shared.compute_share, shared.dram_share) == pytest.approx((0.25, 0.5))


def test_calls_take_turns_and_none_is_always_first():
    order = []
    calls = [lambda name=name: order.append(name) or 50 for name in "abc"]
    timings = race(calls, clock=lambda call: call(), reset=lambda: order.append("."))
    rounds = ["".join(order[first + 1 : first + 6 : 2]) for first in range(0, len(order), 6)]
    assert order[::2] == ["."] * 18
    assert all(sorted(names) == ["a", "b", "c"] for names in rounds) and len(set(rounds)) > 2
    assert timings == [Timing(50, 0, 5)] * 3


def test_one_stall_does_not_move_a_timing():
    assert Timing.of([9, 10, 10, 11, 900]) == Timing(10, 0.1, 5)
