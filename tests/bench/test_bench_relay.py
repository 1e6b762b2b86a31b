"""Children that take turns, played by small scripts."""

import os
import sys
import time

import pytest

from gpt2_prof.bench.relay import Mailbox, children
from gpt2_prof.bench.results import Case, Row
from gpt2_prof.bench.runner import Batch, rows_for
from gpt2_prof.core.processes import child_environment

PREAMBLE = """
import os, pathlib, time
from gpt2_prof.bench.relay import Mailbox
box = Mailbox(pathlib.Path.cwd())
"""


def launches(tmp_path, *scripts):
    return [
        (Mailbox(tmp_path / str(number)), [sys.executable, "-c", PREAMBLE + script], child_environment())
        for number, script in enumerate(scripts)
    ]


def test_a_crash_costs_only_what_that_child_had_left(tmp_path):
    scripts = ("os.abort()", "box.post(box.await_turn()); os.abort()", "box.post(box.await_turn())")
    with children(launches(tmp_path, *scripts)) as started:
        for child in started:
            child.await_ready()
        assert not any(child.mailbox.posted() for child in started)
        turns = [child.take_turn("go") for child in started]
    assert [(posted, ending.ok) for posted, ending in turns] == [([], False), (["go"], False), (["go"], True)]


def test_a_hang_is_stopped_but_waiting_for_a_turn_is_no_hang(tmp_path):
    scripts = ("box.await_turn(); time.sleep(600)", "box.post(box.await_turn())")
    with children(launches(tmp_path, *scripts), patience_s=5) as (hanging, waiting):
        waiting.await_ready()
        time.sleep(1)
        assert "did not finish in time" in hanging.take_turn("go")[1].describe()
        assert waiting.take_turn("go")[0] == ["go"]


def test_an_interrupt_leaves_no_child_behind(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        children(launches(tmp_path, "box.await_turn(str(os.getpid()))")) as started,
    ):
        started[0].await_ready()
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(int(started[0].mailbox.ready.read_text()), 0)


def test_a_case_that_was_never_reported_is_unverified(tmp_path):
    done, lost = (Case(op="gelu", variant="baseline", shape=shape) for shape in ("1x1", "1x2"))
    mailbox = Mailbox(tmp_path)
    mailbox.results.write_text(
        Row(**done.model_dump(), verified=True, ms=1).model_dump_json() + '\n{"op": "ge'
    )
    rows = rows_for([done, lost], mailbox.posted(), lambda case: "it crashed")
    assert [(row.verified, row.ms, row.problem) for row in rows] == [
        (True, 1, None),
        (False, None, "it crashed"),
    ]


def test_a_child_gets_its_path_and_no_override_of_precision(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    environment = Batch("req_1", "portable", []).environment
    assert environment["GPT2_MATMUL_PATH"] == "portable"
    assert "NVIDIA_TF32_OVERRIDE" not in environment
