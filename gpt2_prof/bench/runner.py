"""Build what the cases need, run each variant in a child process, and collect the rows."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from gpt2_prof import __version__
from gpt2_prof.bench.plan import PACKED_MACRO, PATH_VARIABLE, PROTOTYPES
from gpt2_prof.bench.relay import Child, Mailbox, children
from gpt2_prof.bench.request import MODEL
from gpt2_prof.bench.results import Case, Job, Results, Row, Turn
from gpt2_prof.core.files import write_atomically
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.precision import Precision
from gpt2_prof.core.processes import child_environment, python_module
from gpt2_prof.measure.weights import random_checkpoint
from gpt2_prof.toolchain.build import Build, BuildOptions, build, build_standalone
from gpt2_prof.toolchain.gpu import driver_version
from gpt2_prof.workspace.variants import BASELINE, Sources, Workspace

CEILINGS = "ceilings"
COMPILED = ("req_1+req_3", "4x1024")  # torch.compile takes half a minute, so only this pass meets it
MOST_CHILDREN = 12  # each holds about 1 GB of the host's memory, and as much of the GPU's while it waits
GPU_BYTES_PER_CHILD = 3 << 30  # which leaves room for the one that is measuring
PROTOTYPE_HEADERS = [f"{PROTOTYPES}/matmul_{name}.cuh" for name in ("gather", "int4", "shared_output")]
# cuBLAS and cuBLASLt choose among more kernels when they have 32 MiB to work in.
PEER_SETTINGS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "CUBLASLT_WORKSPACE_SIZE": "32768"}
PRECISION_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")


def sources_of(workspace: Workspace, variant: str) -> Sources:
    if variant == PROTOTYPES:
        return workspace.sources(BASELINE, PROTOTYPE_HEADERS)
    return workspace.sources(variant)


def build_library(sources: Sources, options: BuildOptions, library: str) -> Build:
    if library == "packed":
        options = replace(options, extra_flags=(*options.extra_flags, f"-D{PACKED_MACRO}"))
    return build(sources, options, "model" if library in ("aligned", "packed") else library)


def precision_of(builds: dict[str, Build]) -> Precision:
    if "split_k" in builds or PROTOTYPES in builds:
        return "tf32"
    return next((builds[name].precision for name in ("aligned", "packed") if name in builds), "fp32")


@dataclass(frozen=True)
class Batch:
    """The cases of one child process: a variant on one matmul path."""

    variant: str
    path: str | None
    cases: list[Case]

    @property
    def libraries(self) -> list[str]:
        return list(dict.fromkeys(case.library for case in self.cases)) or [CEILINGS]

    @property
    def environment(self) -> dict[str, str]:
        kept = {name: value for name, value in child_environment().items() if name not in PRECISION_OVERRIDES}
        return kept | PEER_SETTINGS | ({PATH_VARIABLE: self.path} if self.path else {})

    def __str__(self) -> str:
        return f"{self.variant} ({self.path})" if self.path else self.variant


def batches_of(cases: Sequence[Case]) -> list[Batch]:
    grouped: dict[tuple[str, str | None], list[Case]] = {}
    for case in cases:
        grouped.setdefault((case.variant, case.matmul_path), []).append(case)
    return [Batch(variant, path, own) for (variant, path), own in grouped.items()]


def rows_for(cases: Sequence[Case], posted: Sequence[str], problem: Callable[[Case], str]) -> list[Row]:
    """A case that its child never reported gets an unverified row that says why."""
    reported: dict[Case, list[Row]] = {}
    for row in map(Row.model_validate_json, posted):
        reported.setdefault(row.case, []).append(row)
    return [row for case in cases for row in reported.get(case) or [Row.failed(case, problem(case))]]


class Runner:
    def __init__(self, workspace: Workspace, options: BuildOptions, say: Callable[[str], None]) -> None:
        self.workspace, self.options, self.say = workspace, options, say
        self.builds: dict[tuple[str, str], Future[Build]] = {}
        self.ceilings: dict[str, float] = {}

    def run(self, cases: Sequence[Case], gpu: Gpu) -> Results:
        batches = batches_of(cases)
        sources = {batch.variant: sources_of(self.workspace, batch.variant) for batch in batches}
        wanted = list(dict.fromkeys((case.variant, case.library) for case in cases))
        self.say(f"Building {len(wanted) + 1} libraries for {self.options.arch}, for {len(cases)} cases.")
        compiled = next(
            (b for b in batches for c in b.cases if c.op == "forward" and (c.variant, c.shape) == COMPILED),
            None,
        )
        batches.insert(0, Batch(CEILINGS, None, []))
        rows: list[Row] = []
        pool = ThreadPoolExecutor(min(MOST_CHILDREN, len(os.sched_getaffinity(0))))
        try:
            # The largest first, so that no core idles through a long last build.
            for variant, name in sorted(
                wanted, key=lambda key: -sum(map(len, sources[key[0]].contents.values()))
            ):
                self.builds[variant, name] = pool.submit(build_library, sources[variant], self.options, name)
            self.builds[CEILINGS, CEILINGS] = pool.submit(build_standalone, CEILINGS, self.options)
            at_once = min(MOST_CHILDREN, max(1, (gpu.memory_bytes or 0) // GPU_BYTES_PER_CHILD))
            for first in range(0, len(batches), at_once):
                rows += self.run_together(batches[first : first + at_once], compiled)
        finally:
            pool.shutdown(cancel_futures=True)
        return Results(
            gpu=gpu.name,
            device=gpu,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            versions={
                "gpt2prof": __version__,
                "nvcc": self.options.toolkit.version,
                "torch": version("torch"),
                "driver": driver_version() or "unknown",
            },
            ceilings=self.ceilings,
            sources={variant: snapshot.digest for variant, snapshot in sources.items()},
            rows=[row.with_shares(self.ceilings) for row in rows],
        )

    def run_together(self, batches: Sequence[Batch], compiled: Batch | None) -> list[Row]:
        with tempfile.TemporaryDirectory(prefix="gpt2prof-bench-") as scratch:
            mailboxes = [Mailbox(Path(scratch, str(number))) for number in range(len(batches))]
            for batch, mailbox in zip(batches, mailboxes, strict=True):
                job = Job(
                    cases=batch.cases,
                    checkpoint=random_checkpoint(MODEL)
                    if any(c.op == "forward" for c in batch.cases)
                    else None,
                    compiled_shape=COMPILED[1] if batch is compiled else None,
                )
                write_atomically(mailbox.job, job.model_dump_json())
            launches = [
                (mailbox, python_module("gpt2_prof.bench.worker", str(mailbox.folder)), batch.environment)
                for batch, mailbox in zip(batches, mailboxes, strict=True)
            ]
            with children(launches) as started:
                for building in self.builds.values():
                    building.result()
                for child in started:
                    child.await_ready()
                rows, crowded_out = [], []
                for batch, child in zip(batches, started, strict=True):
                    if child.mailbox.ready.exists() or len(batches) == 1:
                        rows += self.take_turn(batch, child)
                    else:  # the GPU may have had no room, or may admit one process only
                        crowded_out.append(batch)
        return rows + [row for batch in crowded_out for row in self.run_together([batch], compiled)]

    def take_turn(self, batch: Batch, child: Child) -> list[Row]:
        self.say(f"Measuring {batch}.")
        builds = {name: self.builds[batch.variant, name].result() for name in batch.libraries}
        built = {name: one for name, one in builds.items() if one.ok}
        turn = Turn(
            libraries={name: one.library for name, one in built.items()}, precision=precision_of(built)
        )
        posted, ending = child.take_turn(turn.model_dump_json())
        if remark := child.mailbox.ready.exists() and child.mailbox.ready.read_text():
            self.say(remark)
        if not batch.cases:
            if posted:
                self.ceilings = json.loads(posted[0])
            else:
                self.say(
                    f"There are no ceilings, and so no shares of them: their process {ending.describe()}"
                )
            return []

        def problem(case: Case) -> str:
            if case.library not in built:
                return f"does not build: {builds[case.library].errors[0]}"
            return f"not measured: its process {ending.describe()}"

        return rows_for(batch.cases, posted, problem)
