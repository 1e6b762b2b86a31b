"""Runs with --op and sweeps whose kernels are the CPU's stand-in."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

from stand_in import CPU_RUNNERS, TINY, compile_library

from gpt2_prof.core.records import write_record
from gpt2_prof.measure import pipeline
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.sweeps import Configuration, Parameter, Sweep, build_record
from gpt2_prof.workloads.weights import random_checkpoint

LIBRARIES = tempfile.TemporaryDirectory()


@cache
def library_with(bug):
    return compile_library(Path(LIBRARIES.name, f"{bug}.so"), bug=bug)


def give_library(run, name, bug):
    run.library(name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(library_with(bug), run.library(name))


def new_run(runs_dir, steps, ops, tools=None, **record):
    run = RunFolder.create(runs_dir)
    settings = Settings(
        shapes=["2x16"],
        ops=ops,
        checkpoint=str(random_checkpoint(TINY)),
        model=TINY,
        arch="sm_86",
        budget_s=0.1,
        tool_paths=tools or {},
    )
    variant = VariantRecord(name="req_0", steps={step: Step() for step in steps}, **record)
    run.save(Manifest(tool_version="0", created=now(), settings=settings, variants=[variant]))
    return run


def op_run(runs_dir, bug="", steps=("verify", "timing"), op="matmul", **more):
    run = new_run(runs_dir / "ops", steps, [op], files={"kernels/matmul.cuh": bug}, **more)
    give_library(run, "req_0", bug)
    return run


def sweep_run(runs_dir, bugs, ops=("matmul",), sanitizer="/absent"):
    """Configuration n has TILE=n and the nth bug. The first is the source as written."""
    run = new_run(runs_dir / "sweeps", ["sweep"], list(ops), {"compute-sanitizer": str(sanitizer)})
    values = list(map(str, range(len(bugs))))
    sweep = Sweep(
        variant="req_0",
        source_hash="",
        request="",
        created=now(),
        arch="sm_86",
        shape="2x16",
        ops=list(ops),
        parameters=[Parameter(name="TILE", values=values, places=["kernels_req_0/matmul.cuh:5"])],
        configurations=[Configuration(values={"TILE": value}, as_written=value == "0") for value in values],
    )
    write_record(run.sweep, sweep)
    for value, bug in zip(values, bugs, strict=True):
        give_library(run, value, bug)
        write_record(build_record(run, int(value)), VariantRecord(name=value))
    return run


def execute(run, say=lambda _: None):
    return pipeline.execute(run, list(run.load().variants[0].steps), say, CPU_RUNNERS)
