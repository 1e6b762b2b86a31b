"""Build what the cases need, run each variant in a child process, and collect the rows.

Importing torch, opening the device and torch.compile take longer than the measurements do. So the children
get ready together, during the builds, and then use the GPU one at a time.
"""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from gpt2_prof import __version__
from gpt2_prof.core import Peer, Precision, Shape, Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.gpu import Gpu
from gpt2_prof.core.processes import Say, usable_cores
from gpt2_prof.measure.bench.plan import MODEL, PACKED_MACRO, PATH_VARIABLE, PROTOTYPES
from gpt2_prof.measure.engine.child import POLL_S, Child, ChildOutcome, run_in_child
from gpt2_prof.measure.engine.jobs import BenchJob, BenchTurn, PeersJob, Remark, peer_environment
from gpt2_prof.runs.bench_records import BenchCase, BenchResults, BenchRow, CaseResult
from gpt2_prof.runs.folder import now
from gpt2_prof.runs.timings import Timings
from gpt2_prof.toolchain.build import Build, BuildOptions, build, build_standalone
from gpt2_prof.toolchain.gpu import driver_version
from gpt2_prof.workloads import PHASES
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace

# torch.compile takes half a minute, so it is a peer for this variant's pass at this shape only.
COMPILED = ("req_1+req_3", FORWARD, Shape(4, 1024))
PATIENCE_S = 300  # for each row
MOST_CHILDREN = 12  # each holds about 1 GB of the host's memory, and as much of the GPU's while it waits
GPU_BYTES_PER_CHILD = 3 << 30  # which leaves room for the one that is measuring
PROTOTYPE_HEADERS = [f"{PROTOTYPES}/matmul_{name}.cuh" for name in ("gather", "int4", "shared_output")]


def sources_of(workspace: Workspace, variant: str) -> Sources:
    if variant == PROTOTYPES:
        return workspace.sources(Variant(), PROTOTYPE_HEADERS)
    return workspace.sources(Variant.named(variant))


def build_library(sources: Sources, options: BuildOptions, library: str) -> Build:
    if library != "packed":
        return build(sources, options, library)
    packed = replace(sources.variant, macros=((PACKED_MACRO, "1"),))
    return build(replace(sources, variant=packed), options)


def precision_of(builds: Mapping[str, Build]) -> Precision:
    if "split_k" in builds or PROTOTYPES in builds:
        return "tf32"
    return next((builds[name].precision for name in ("model", "packed") if name in builds), "fp32")


@dataclass(frozen=True)
class Batch:
    """The cases of one child process: a variant on one matmul path."""

    variant: str
    path: str | None
    job: BenchJob

    @property
    def environment(self) -> dict[str, str]:
        return peer_environment() | ({PATH_VARIABLE: self.path} if self.path else {})


def batches_of(cases: Sequence[BenchCase]) -> list[Batch]:
    compiled = next((case for case in cases if (case.variant, case.op, case.shape) == COMPILED), None)

    def job_for(own: list[BenchCase]) -> BenchJob:
        return BenchJob(
            cases=own,
            checkpoint=random_checkpoint(MODEL) if any(case.op in PHASES for case in own) else None,
            compiled_shape=COMPILED[2] if compiled in own else None,
        )

    groups = grouped(cases, lambda case: (case.variant, case.matmul_path))
    return [Batch(variant, path, job_for(own)) for (variant, path), own in groups.items()]


def rows_for(
    cases: Sequence[BenchCase], outcome: ChildOutcome, builds: Mapping[str, Build]
) -> list[BenchRow]:
    """Return the cases' rows. One that the child never reported gets an unverified row that says why."""
    reported = {result.facts.case: result.rows() for result in outcome.results(CaseResult)}

    def problem(case: BenchCase) -> str:
        if (own := builds.get(case.library)) and not own.ok:
            return f"does not build: {own.errors[0]}"
        return f"not measured: its process {outcome.ending.describe()}"

    return [row for case in cases for row in reported.get(case) or [BenchRow.failed(case, problem(case))]]


def as_run_on(gpu: Gpu, row: BenchRow) -> BenchRow:
    """Correct a row's labels for a GPU without TF32: the peer ran in FP32, and ours in FP16 or FP32."""
    if not (gpu.lacks_tf32 and row.precision == "tf32"):
        return row
    peer = row.peer and Peer(row.peer.replace("tf32", "fp32"))
    return row.model_copy(update={"peer": peer, "precision": None})


@contextmanager
def started(batches: Sequence[Batch]) -> Iterator[list[tuple[Child, Future[ChildOutcome]]]]:
    """Start a child for each batch. None outlives the block, however that ends."""
    stop = threading.Event()
    with tempfile.TemporaryDirectory(prefix="gpt2prof-") as scratch, ThreadPoolExecutor(len(batches)) as pool:
        try:
            children = []
            for number, batch in enumerate(batches):
                child = Child(batch.job, folder := Path(scratch, str(number)), PATIENCE_S)
                running = pool.submit(
                    child.run, folder / "log", env=batch.environment, stop=lambda _: stop.is_set()
                )
                children.append((child, running))
            yield children
        finally:
            stop.set()


class BenchRunner:
    def __init__(self, workspace: Workspace, options: BuildOptions, say: Say) -> None:
        self.workspace, self.options, self.say = workspace, options, say
        self.builds: dict[tuple[str, str], Future[Build]] = {}

    def run(self, cases: Sequence[BenchCase], gpu: Gpu) -> BenchResults:
        sources = {name: sources_of(self.workspace, name) for name in dict.fromkeys(c.variant for c in cases)}
        wanted = list(dict.fromkeys((case.variant, case.library) for case in cases))
        self.say(f"Building {len(wanted) + 1} libraries for {self.options.arch}, for {len(cases)} cases.")
        rows: list[BenchRow] = []
        pool = ThreadPoolExecutor(min(MOST_CHILDREN, usable_cores()))
        try:
            # The largest first, so that no core idles through a long last build.
            for variant, name in sorted(wanted, key=lambda key: -sources[key[0]].size):
                self.builds[variant, name] = pool.submit(build_library, sources[variant], self.options, name)
            loops = self.builds["", "ceilings"] = pool.submit(build_standalone, "ceilings", self.options)
            batches = batches_of(cases)
            at_once = min(MOST_CHILDREN, max(1, (gpu.memory_bytes or 0) // GPU_BYTES_PER_CHILD))
            for first in range(0, len(batches), at_once):
                rows += self.run_together(batches[first : first + at_once])
        finally:
            pool.shutdown(cancel_futures=True)
        ceilings = self.ceilings(loops.result())
        versions = {"gpt2prof": __version__, "nvcc": self.options.toolkit.version, "torch": version("torch")}
        return BenchResults(
            gpu=gpu.name,
            device=gpu,
            created=now(),
            versions=versions | {"driver": driver_version() or "unknown"},
            ceilings=ceilings,
            sources={variant: snapshot.digest for variant, snapshot in sources.items()},
            rows=[as_run_on(gpu, row).with_shares(ceilings) for row in rows],
        )

    def ceilings(self, loops: Build) -> dict[str, float]:
        with tempfile.TemporaryDirectory(prefix="gpt2prof-") as scratch:
            outcome = run_in_child(
                PeersJob(ceilings_library=loops.library),
                Path(scratch, "log"),
                PATIENCE_S,
                env=peer_environment(),
            )
        if outcome.reached("done"):
            return outcome.results(Timings)[0].ceilings
        self.say(
            f"The ceilings are missing, and the shares of them: their process {outcome.ending.describe()}"
        )
        return {}

    def run_together(self, batches: Sequence[Batch]) -> list[BenchRow]:
        rows, not_started = [], []
        with started(batches) as children:
            for building in self.builds.values():
                building.result()
            for child, running in children:
                while child.so_far.state != "waiting" and not running.done():
                    wait([running], POLL_S)
            for batch, (child, running) in zip(batches, children, strict=True):
                if child.so_far.state == "waiting" or len(batches) == 1:
                    rows += self.take_turn(batch, child, running)
                else:  # the GPU may have had no room for it, or may admit one process only
                    not_started.append(batch)
        return rows + [row for batch in not_started for row in self.run_together([batch])]

    def take_turn(self, batch: Batch, child: Child, running: Future[ChildOutcome]) -> list[BenchRow]:
        self.say(f"Measuring {batch.variant}{f' ({batch.path})' if batch.path else ''}.")
        builds = {case.library: self.builds[batch.variant, case.library].result() for case in batch.job.cases}
        built = {name: build for name, build in builds.items() if build.ok}
        models = (built[name].program for name in ("model", "packed") if name in built)
        turn = BenchTurn(
            libraries={name: build.library for name, build in built.items()},
            precision=precision_of(built),
            pass_in_halves=bool(batch.job.checkpoint)
            and any(model.forward.multiplies_halves for model in models),
            with_own_streams=[name for name, build in built.items() if build.program.whole.has_own_streams],
        )
        child.give_turn(turn)
        outcome = running.result()
        for remark in outcome.results(Remark):
            self.say(remark.text)
        return rows_for(batch.job.cases, outcome, builds)
