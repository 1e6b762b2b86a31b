"""What comes before the GPU in a sweep: its sources, its builds, and what there is to time."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpt2_prof import __version__
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.containers import digest_of
from gpt2_prof.core.processes import Say
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import brief, counted, listed
from gpt2_prof.measure.freezing import code_paths
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.measure.sweep.changes import OUTSIDE, BuildSummary, changed_ops, has_no_effect, heaviest_kernel
from gpt2_prof.measure.sweep.space import Axis, Values, configurations
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.runs.folder import SWEEPS, RunFolder, now
from gpt2_prof.runs.manifest import SWEEP, Manifest, Step, VariantRecord
from gpt2_prof.runs.sweeps import (
    Configuration,
    Fate,
    Parameter,
    Sweep,
    build_record,
    lost_libraries,
    read_sweep,
)
from gpt2_prof.source import lexer
from gpt2_prof.toolchain.build import Build, build_all
from gpt2_prof.toolchain.shim import ops_in
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.generation import method_of
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.tunables import Tunable, find_tunable, with_values


@dataclass(frozen=True)
class SweepRequest:
    run: RunRequest  # of one variant at one shape
    axes: Sequence[Axis]
    constraints: Sequence[str]

    def __post_init__(self) -> None:
        self.planned()  # a typing mistake is refused before anything slow begins
        overlays = load_assignment(self.run.project).overlays_of(self.sources.variant)
        if any(overlay.changes_output for overlay in overlays):
            raise InputError(
                f"{self.sources.variant.name} changes the output on purpose, so a wrong configuration could "
                "win; sweep a variant whose output can be verified"
            )

    @property
    def sources(self) -> Sources:
        return self.run.sources[self.run.variants[0]]

    @property
    def shape(self) -> Shape:
        return self.run.parsed_shapes()[0]

    @cached_property
    def tunables(self) -> list[Tunable]:
        return [find_tunable(self.sources, axis.name, axis.file) for axis in self.axes]

    @cached_property
    def values(self) -> list[Values]:
        return configurations(self.axes, self.constraints)

    @property
    def parameters(self) -> list[Parameter]:
        return [
            Parameter(
                name=axis.name,
                values=axis.values,
                places=[f"{self.own_name(place.file)}:{place.line}" for place in tunable.definitions],
            )
            for axis, tunable in zip(self.axes, self.tunables, strict=True)
        ]

    def own_name(self, staged: str) -> str:
        origin, root = self.sources.origins[staged], self.run.workspace.root
        return origin.relative_to(root).as_posix() if origin.is_relative_to(root) else staged

    def planned(self) -> list[Configuration]:
        """Return the configurations. The sources as written are one, which shows what the sweep gains."""
        written = {tunable.name: tunable.value for tunable in self.tunables}
        known = {name: value for name, value in written.items() if value} if all(written.values()) else {}
        every = self.values if known in self.values else [known, *self.values]
        return [Configuration(values=values, as_written=values == known) for values in every]

    @property
    def arguments(self) -> list[str]:
        """The arguments of `gpt2prof` that repeat this sweep."""
        settings = (
            f"{axis.file and axis.file + ':'}{axis.name}={','.join(axis.values)}" for axis in self.axes
        )
        options = {
            "-D": settings,
            "--where": self.constraints,
            "--op": self.run.ops,
            "--shape": [str(self.shape)],
        }
        words = (word for flag, values in options.items() for value in values for word in (flag, value))
        return ["sweep", self.sources.variant.name, *words]

    @property
    def digest(self) -> str:
        return digest_of(
            self.sources.digest, self.arguments, self.run.options.flags, self.run.settings.checkpoint
        )


def _ops_to_time(request: SweepRequest, compiled: Sequence[BuildSummary]) -> tuple[list[str], list[str]]:
    """Return the ops whose code the settings change, or none for the whole pass, and remarks on that."""
    sources, changed = request.sources, changed_ops(compiled)
    if request.run.ops:
        others = listed(op for op in changed if op not in request.run.ops)
        remark = f"The settings also reach {others}, which this sweep neither verifies nor times"
        return list(request.run.ops), [remark] if others else []
    in_model = any(axis.name in lexer.words(sources.text("gpt2.cuh")) for axis in request.axes)
    restructured = not all(map(sources.defines, REQUIRED_OPS.values()))
    return ([] if OUTSIDE in changed or in_model or restructured else changed), []


def _build(request: SweepRequest, say: Say, jobs: int | None) -> tuple[list[Configuration], list[Build]]:
    planned, sources = request.planned(), request.sources
    staged = [
        sources if config.as_written else with_values(sources, config.values, request.tunables)
        for config in planned
    ]
    of_sources = {id(own): config for own, config in zip(staged, planned, strict=True)}

    def describe(build: Build) -> str:
        config = of_sources[id(build.sources)]
        if not build.ok:
            config.fate = Fate.UNCOMPILABLE
            config.reason = brief(build.errors[0].replace(f"{request.run.workspace.root}/", ""))
        return f"{config.label}: {'built' if build.ok else config.fate}"

    say(f"Building {counted(len(planned), 'configuration')} of {sources.variant.name} for {request.run.arch}")
    return planned, build_all(staged, request.run.options, jobs, say, describe)


def _nothing_to_compare(configurations: Sequence[Configuration]) -> str | None:
    """Return why the sweep is refused, if nothing compiles or only the source as written does."""
    failed = [entry for entry in configurations if entry.fate is Fate.UNCOMPILABLE]
    if len(failed) == len(configurations):
        return f"no configuration compiles, so correct this first: {failed[0].reason}"
    if failed and all(entry.as_written for entry in configurations if entry.fate is not Fate.UNCOMPILABLE):
        return (
            "only the source as written compiles, so sweep other values or correct the source; "
            f"{failed[0].label} fails with: {failed[0].reason}"
        )
    return None


def prepare_sweep(request: SweepRequest, say: Say, jobs: int | None = None) -> RunFolder:
    settings, sources = request.run.settings, request.sources
    planned, builds = _build(request, say, jobs)
    built = [
        (config, BuildSummary.of(build)) for config, build in zip(planned, builds, strict=True) if build.ok
    ]
    if failure := _nothing_to_compare(planned):
        raise InputError(failure)
    compiled = [own for _, own in built]
    if len(compiled) > 1 and len({own.digest for own in compiled}) == 1:
        raise InputError("every configuration compiles to the same code; sweep names that the kernels use")
    ops, remarks = _ops_to_time(request, compiled)
    idle = (
        axis.name
        for axis in request.axes
        if has_no_effect(axis.name, [(config.values, own) for config, own in built])
    )
    remarks += [f"{name} does not change the compiled code" for name in idle]
    if method_of(sources).has_cache:
        remarks.append("Decoding with the cache is neither verified nor timed")
    heaviest = heaviest_kernel(compiled, ops)
    for config, own in built:
        config.kernel = heaviest(own)

    run, name, created = RunFolder.create(request.run.project.runs_dir / SWEEPS), sources.variant.name, now()
    record = VariantRecord(
        name=name,
        optional_ops=[op.name for op in ops_in("model", sources) if op.optional],
        uncallable_ops=[op for op in REQUIRED_OPS if not sources.defines(REQUIRED_OPS[op])],
        steps={"build": Step(state="passed"), SWEEP: Step()},
    )
    for number, build in enumerate(builds):
        if build.ok:
            planned[number].precision = build.precision
            run.library(str(number)).parent.mkdir(parents=True)
            shutil.copyfile(build.library, run.library(str(number)))
            numbered = record.model_copy(update={"name": str(number), "precision": build.precision})
            numbered.paths, numbered.may_use_tma = code_paths(build), build.program.may_use_tma
            write_record(build_record(run, number), numbered)
    sweep = Sweep(
        variant=name,
        source_hash=sources.digest,
        request=request.digest,
        command=shlex.join(["gpt2prof", *request.arguments]),
        created=created,
        arch=settings.arch,
        shape=request.shape,
        ops=ops,
        by_host=not ops or any(own.own_streams for own in compiled),
        parameters=request.parameters,
        constraints=list(request.constraints),
        configurations=planned,
        remarks=remarks,
    )
    write_record(run.sweep, sweep)
    run.save(
        Manifest(
            tool_version=__version__,
            created=created,
            command=sweep.command,
            bundled_kernels=request.run.workspace.is_bundled,
            settings=settings.model_copy(update={"ops": ops, "shapes": [request.shape], "workloads": {}}),
            tools={"nvcc": request.run.options.toolkit.version},
            variants=[record],
        )
    )
    return run


def resume_or_prepare_sweep(
    request: SweepRequest, fresh: bool, say: Say, gpu: str = "", jobs: int | None = None
) -> RunFolder:
    planned = [entry.values for entry in request.planned()]
    for run in [] if fresh else RunFolder.all(request.run.project.runs_dir / SWEEPS):
        try:
            sweep = read_sweep(run)
        except (InputError, OSError):
            continue
        if sweep.request == request.digest and (not gpu or sweep.gpu in ("", gpu)):
            same = [entry.values for entry in sweep.configurations] == planned
            unusable = lost_libraries(run, sweep) or _nothing_to_compare(sweep.configurations)
            if sweep.finished or unusable or not same:
                break
            say(
                f"Resuming {run.path.name}, which has the same sources and settings; --fresh would start anew"
            )
            return run
    return prepare_sweep(request, say, jobs)
