"""Our own kernels on a GPU, through the real shims. The checks_of_* modules hold the cases.

Every child process starts as soon as its library is built, and they all share the GPU.
"""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import checks_of_attention
import checks_of_cache
import checks_of_fastest
import checks_of_prototypes
import checks_of_split_k
import checks_of_variants
import checks_of_window
import pytest
from kernel_builds import MODEL_SIZES, build_for_tests, one_layer

from gpt2_prof.core.processes import child_environment, run_child
from gpt2_prof.exports.sanitizer import read_sanitizer
from gpt2_prof.measure.bench.plan import PATH_VARIABLE
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.toolchain.discovery import find_tool
from gpt2_prof.toolchain.gpu import choose_arch
from gpt2_prof.workloads.weights import random_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.nvcc]

HERE = Path(__file__).parent
LIMIT_S = 600


class Subject(NamedTuple):
    variant: str
    libraries: tuple[str, ...]
    precision: str
    path: str | None = None

    @property
    def suite(self):
        of_overlay = {"req_4": checks_of_attention, "req_5": checks_of_window, "req_6": checks_of_cache}
        of_overlay["fastest"] = checks_of_fastest
        return {"split_k": checks_of_split_k, "prototypes": checks_of_prototypes}.get(
            self.libraries[0], of_overlay.get(self.variant, checks_of_variants)
        )

    @property
    def runs_here(self):
        return self.path != "hopper" or choose_arch() == "sm_90a"

    def environment(self, sms):
        path = {PATH_VARIABLE: self.path} if self.path else {}
        return child_environment() | {"OMP_NUM_THREADS": "1", "PRETEND_SMS": str(sms)} | path


PATHS = ("portable", "hopper")
# A packed library is as near to the course's A40 as it can be here: packed activations, and 84 SMs.
SUBJECTS = {
    "baseline": Subject("baseline", ("model", "softmax"), "fp32"),
    "req_0": Subject("req_0", ("model",), "fp32"),
    **{f"req_1-{path}": Subject("req_1", ("model",), "tf32", path) for path in PATHS},
    "req_2": Subject("req_2", ("model",), "tf32"),
    "req_3": Subject("req_3", ("model", "softmax"), "fp32"),
    "op_10": Subject("op_10", ("model",), "tf32"),
    "req_0+req_3": Subject("req_0+req_3", ("packed",), "fp32"),
    **{f"req_1+req_3-{path}": Subject("req_1+req_3", ("packed",), "tf32", path) for path in PATHS},
    "req_2+req_3": Subject("req_2+req_3", ("packed",), "tf32"),
    "req_4": Subject("req_4", ("packed",), "tf32"),
    "req_5": Subject("req_5", ("packed",), "fp32"),
    "req_6": Subject("req_6", ("packed",), "fp32"),
    **{f"fastest-{path}": Subject("fastest", ("model",), "tf32", path) for path in PATHS},
    **{f"split_k-{path}": Subject("op_10", ("split_k",), "tf32", path) for path in PATHS},
    "prototypes": Subject("prototypes", ("prototypes",), "tf32"),
}
WORKLOADS = {
    "req_0+req_3": "model",
    "req_1+req_3-portable": "model",
    "req_1+req_3-hopper": "model",
    "req_4": "attention",
    "req_5": "window",
    "req_6": "cache",
    **{f"fastest-{path}": "whole_model" for path in PATHS},
    "split_k-portable": "split_k",
    "prototypes": "prototypes",
}
GROUPS = [(name, group.__name__) for name, subject in SUBJECTS.items() for group in subject.suite.GROUPS]


class Children:
    def __init__(self, folder, builders, waiters):
        self.folder, self.builders, self.waiters = folder, builders, waiters
        self.builds, self.started = {}, {}
        self.stop, self.deadline = threading.Event(), time.monotonic() + LIMIT_S
        self.checkpoints = builders.submit(
            lambda: [random_checkpoint(one_layer(*size)) for size in MODEL_SIZES]
        )

    def overdue(self):
        return self.stop.is_set() or time.monotonic() > self.deadline

    def start(self, name, task, command, sms):
        """`command` takes the libraries' paths. A task is started once, however often it is asked for."""
        subject = SUBJECTS[name]
        for key in ((subject.variant, library) for library in subject.libraries):
            if key not in self.builds:
                self.builds[key] = self.builders.submit(build_for_tests, *key)

        def run():
            builds = [self.builds[subject.variant, library].result() for library in subject.libraries]
            assert all(build.ok for build in builds), [build.errors for build in builds if not build.ok]
            self.checkpoints.result()
            log = self.folder / name / task / "log"
            return log.parent, run_child(
                [*command, *(build.library for build in builds)], log, self.overdue, subject.environment(sms)
            )

        if (name, task) not in self.started:
            self.started[name, task] = self.waiters.submit(run)
        return self.started[name, task]

    def checks(self, name):
        subject = SUBJECTS[name]
        script = [sys.executable, HERE / "kernel_checks.py", "results"]
        return self.start(name, "checks", [*script, subject.suite.__name__, subject.precision], sms=84)

    def sanitizer(self, name, tool, workload=None):
        workload = workload or WORKLOADS[name]
        command = [
            find_tool("compute-sanitizer"),
            "--tool",
            tool,
            "--print-limit",
            "10",
            "--log-file",
            "findings",
        ]
        return self.start(
            name,
            f"{tool}-{workload}",
            [*command, sys.executable, HERE / "sanitized_calls.py", workload],
            sms=84 if workload == "cache" else 1,  # a decode step splits its keys only if SMs are idle
        )


@pytest.fixture(scope="module")
def children(request, tmp_path_factory):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as builders, ThreadPoolExecutor(64) as waiters:
        started = Children(tmp_path_factory.mktemp("kernels"), builders, waiters)
        for item in request.session.items:
            asked = item.callspec.params if item.path == request.path and hasattr(item, "callspec") else {}
            if "group" in asked and SUBJECTS[asked["name"]].runs_here:
                started.checks(asked["name"])
            elif "tool" in asked and SUBJECTS[asked["name"]].runs_here and find_tool("compute-sanitizer"):
                started.sanitizer(asked["name"], asked["tool"])
        yield started
        started.stop.set()


def require(name):
    if not SUBJECTS[name].runs_here:
        pytest.skip("needs a Hopper GPU")


needs_sanitizer = pytest.mark.skipif(not find_tool("compute-sanitizer"), reason="needs compute-sanitizer")


@needs_sanitizer
def test_memcheck_sees_a_read_one_float_past_a_buffer(children):
    folder, _ = children.sanitizer("req_0", "memcheck", "short_input").result()
    assert read_sanitizer(folder / "findings").verdict == "failed"
    assert "Invalid __global__ read" in (folder / "findings").read_text()


@pytest.mark.parametrize(("name", "group"), GROUPS)
def test_matches_float64(children, name, group):
    require(name)
    folder, ending = children.checks(name).result()
    lines = (folder / "results").read_text().splitlines() if (folder / "results").exists() else []
    result = next((result for result in map(json.loads, lines) if result["group"] == group), None)
    if result is None:
        pytest.fail(f"the process {ending.describe()}\n{ending.tail[-1500:]}", pytrace=False)
    if failures := result["failures"]:
        pytest.fail(f"{len(failures)} of {result['count']} fail:\n" + "\n".join(failures[:8]), pytrace=False)
    assert result["count"] > 0


@needs_sanitizer
@pytest.mark.parametrize("tool", SANITIZERS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_is_sanitizer_clean(children, name, tool):
    require(name)
    folder, ending = children.sanitizer(name, tool).result()
    findings = read_sanitizer(folder / "findings")
    if findings.verdict != "clean" or not ending.ok:
        pytest.fail(
            f"the process {ending.describe()}\n{(folder / 'findings').read_text()[:1500]}", pytrace=False
        )
