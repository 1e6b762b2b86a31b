"""A run inside a run, whose variants are the edited copies. They take the pipeline's own steps."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from gpt2_prof.core import InputError, Variant
from gpt2_prof.core.errors import OutOfTime
from gpt2_prof.core.forks import in_forks
from gpt2_prof.core.processes import Say, seconds_to_deadline
from gpt2_prof.core.records import write_record
from gpt2_prof.measure import estimate
from gpt2_prof.measure.engine.memory import Widths
from gpt2_prof.measure.engine.recorder import StepRecorder
from gpt2_prof.measure.engine.schedule import run_works, work_of
from gpt2_prof.measure.engine.task import Shared, StepRunner, Task
from gpt2_prof.measure.freezing import freeze
from gpt2_prof.measure.repairs.narrow_task import NarrowTask, run_narrowly
from gpt2_prof.measure.repairs.plan import TIMING_BUDGET_S, EditedCopy, Repair
from gpt2_prof.runs.checks import Verification
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import SANITIZERS, Manifest, Step, VariantRecord
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.toolchain.build import Build, BuildOptions, build_all
from gpt2_prof.workspace.sources import Sources

LEAST_PATIENCE_S, PATIENT_PASSES = 15, 20


@dataclass(frozen=True)
class Machinery:
    """What the pipeline lends to the trials."""

    runner: StepRunner
    widths: Widths
    shared: Shared
    say: Say  # for the copies' steps


@dataclass(frozen=True, eq=False)
class BuiltCopy:
    """A variant of the scratch run."""

    record: VariantRecord
    pass_ms: Mapping[Scenario, float]  # its variant's, in the run
    kernels: Collection[tuple[str, str]] = ()  # each one's short name and digest
    host_digest: str = ""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def compiles(self) -> bool:
        return self.record.state("build") == "passed"

    def longest_s(self, scenarios: Collection[Scenario]) -> float:
        return max((self.pass_ms[case] / 1000 for case in scenarios), default=0)

    def kernels_unlike(self, other: "BuiltCopy") -> set[str]:
        return {name for name, _ in set(self.kernels) ^ set(other.kernels)}

    def has_code_of(self, other: "BuiltCopy") -> bool:
        return (self.kernels, self.host_digest) == (other.kernels, other.host_digest)


@dataclass
class ScratchRun:
    parent: RunFolder
    recorder: StepRecorder
    options: BuildOptions
    machinery: Machinery
    built: dict[tuple[str, str], BuiltCopy] = field(default_factory=dict)  # by variant and sources' digest

    def __post_init__(self) -> None:
        self.run, self.manifest = self.recorder.run, self.recorder.manifest

    def copy(self, edited: EditedCopy) -> BuiltCopy:
        return self.built[edited.variant, edited.sources.digest]

    def lacks(self, edited: EditedCopy) -> bool:
        return (edited.variant, edited.sources.digest) not in self.built

    def unedited(self, repair: Repair) -> BuiltCopy:
        return self.built[repair.record.name, repair.original.digest]

    def logs(self, copy: BuiltCopy) -> str:
        return self.run.results(copy.name).relative_to(self.parent.path).as_posix()

    def _frozen(self, build: Build, name: str, repair: Repair) -> BuiltCopy:
        like, sources = repair.record, replace(build.sources, variant=Variant((name,)))
        record = freeze(
            self.run,
            replace(build, sources=sources),
            steps=(),
            root=self.parent.path,
            baseline_hashes=like.files,
            generates=bool(like.generation),
            changes_output=like.changes_output,
            whole_model=False,
        )
        # Until a copy is verified, this has it timed with the variant's cuBLAS.
        cublas = self.parent.verification(like.name).cublas
        write_record(self.run.record(name, "verify"), Verification(checks=[], cublas=cublas))
        if not build.ok:
            return BuiltCopy(record, repair.pass_ms)
        kernels = frozenset((kernel.name, kernel.digest) for kernel in build.program.kernels)
        return BuiltCopy(record, repair.pass_ms, kernels, build.program.whole.host_digest)

    def build(self, copies: Sequence[EditedCopy]) -> None:
        """Add these copies and their unedited variants, unless they are there."""
        wanted: dict[tuple[str, str], tuple[Sources, str, Repair]] = {}
        for copy in copies:
            label = copy.name.removeprefix(f"{copy.variant}-")
            for sources, own in ((copy.repair.original, "unedited"), (copy.sources, label)):
                if (key := (copy.variant, sources.digest)) not in self.built:
                    wanted.setdefault(key, (sources, f"{copy.variant}@{own}", copy.repair))
        if not wanted:
            return
        if seconds_to_deadline() < 0:
            raise OutOfTime
        names = {id(sources): name for sources, name, _ in wanted.values()}
        builds = build_all(
            [sources for sources, _, _ in wanted.values()],
            self.options,
            say=self.machinery.say,
            describe=lambda build: (
                f"{names[id(build.sources)]}: {'built' if build.ok else 'does not compile'}"
            ),
        )
        if any(build.was_killed for build in builds):
            raise InputError("the compiler was killed; it may have run out of memory")
        jobs = zip(builds, wanted.values(), strict=True)
        frozen = in_forks([partial(self._frozen, build, name, repair) for build, (_, name, repair) in jobs])
        self.built |= dict(zip(wanted, frozen, strict=True))
        self.manifest.variants += [copy.record for copy in frozen]
        self.run.save(self.manifest)
        for copy in copies:
            if not (unedited := self.unedited(copy.repair)).compiles:
                raise InputError(
                    f"{copy.variant} no longer compiles as the run kept it "
                    f"({unedited.record.steps['build'].detail}); start a new run"
                )

    def _manifest_for(self, copy: BuiltCopy) -> Manifest:
        """Return the manifest without the other copies, so that a step neither waits for nor borrows any."""
        return self.manifest.model_copy(update={"variants": [copy.record]})

    def _do(self, tasks: Sequence[Task], width: int, in_turns: bool) -> None:
        runner = partial(run_narrowly, self.machinery.runner)
        shared, works = replace(self.machinery.shared, traces={}), []
        for task in tasks:
            task.variant.steps[task.step] = Step()
            expected_s = estimate.step_s(self.manifest, task.variant, task.step)
            works.append(work_of(replace(task, shared=shared), runner, expected_s))
        run_works(self.recorder, works, width, in_turns)

    def measure(
        self,
        step: str,
        copies: Mapping[BuiltCopy, Collection[Scenario]],
        sites: Mapping[BuiltCopy, str | None] | None = None,
    ) -> None:
        """Take a measuring step anew for all these copies, in turns. Its earlier results are dropped."""
        tasks = [
            NarrowTask(
                *(self.run, self._manifest_for(copy), copy.record, step),
                only=only,
                site=(sites or {}).get(copy),
                patience_s=LEAST_PATIENCE_S + PATIENT_PASSES * copy.longest_s(only),
            )
            for copy, only in copies.items()
        ]
        self._do(tasks, 1 if step == "window" else self.machinery.widths.measuring, in_turns=True)

    def check(self, copies: Mapping[BuiltCopy, Collection[str]]) -> None:
        """Take each copy through these checks, unless it has been. An unchanged op is checked only once."""

        def due(*steps: str, alone: bool = False) -> list[Task]:
            return [
                Task(self.run, self._manifest_for(copy) if alone else self.manifest, copy.record, step)
                for step in steps
                for copy in self.built.values()  # in the manifest's order, as one may wait for an earlier
                if step in copies.get(copy, ()) and copy.record.steps.get(step, Step()).due
            ]

        for copy, steps in copies.items():  # verification lays out the calls for the sanitizers that follow
            copy.record.steps |= {step: Step() for step in steps if step not in copy.record.steps}
        widths, knows_ops = self.machinery.widths, bool(self.machinery.shared.right_ops.by_digest)
        self._do(due("verify", alone=knows_ops), widths.verifying, in_turns=True)
        self._do(due(*SANITIZERS), widths.sanitizing, in_turns=False)
        self._do(due("perplexity"), 1, in_turns=False)


@contextmanager
def scratch_run(
    parent: RunFolder, manifest: Manifest, options: BuildOptions, machinery: Machinery
) -> Iterator[ScratchRun]:
    """Yield an empty run with the parent's settings. Its records stay, and its libraries are deleted."""
    run, settings = RunFolder.create(parent.trials), manifest.settings
    own = Manifest(
        tool_version=manifest.tool_version,
        created=now(),
        fresh=True,
        settings=settings.model_copy(update={"budget_s": min(TIMING_BUDGET_S, settings.budget_s)}),
        gpu=manifest.gpu,
        tools=manifest.tools | {"nvcc": options.toolkit.version},
    )
    try:
        yield ScratchRun(parent, StepRecorder(run, own, machinery.say), options, machinery)
    finally:
        shutil.rmtree(run.path / "build", ignore_errors=True)
