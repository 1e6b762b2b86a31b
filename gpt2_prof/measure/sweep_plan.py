"""What comes before the GPU in a sweep: its sources, its builds, and what there is to time."""

import re
import shlex
import shutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpt2_prof import __version__
from gpt2_prof.core import InputError, Shape
from gpt2_prof.core.containers import digest_of, grouped
from gpt2_prof.core.occupancy import KernelResources
from gpt2_prof.core.processes import Say
from gpt2_prof.core.records import write_record
from gpt2_prof.core.words import brief, counted, listed
from gpt2_prof.measure.prepare import RunRequest
from gpt2_prof.measure.sweep_space import Axis, Values, configurations
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS
from gpt2_prof.runs.folder import SWEEPS, RunFolder, now
from gpt2_prof.runs.manifest import SWEEP, Manifest, Step, VariantRecord
from gpt2_prof.runs.sweeps import Configuration, Fate, Parameter, Sweep, read_sweep
from gpt2_prof.toolchain.build import Build, build_all
from gpt2_prof.toolchain.resources import resources_of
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
        def places(tunable: Tunable) -> list[str]:
            return [f"{self.own_name(one.file)}:{one.line}" for one in tunable.definitions]

        pairs = zip(self.axes, self.tunables, strict=True)
        return [Parameter(name=axis.name, values=axis.values, places=places(own)) for axis, own in pairs]

    def own_name(self, staged: str) -> str:
        origin, root = self.sources.origins[staged], self.run.workspace.root
        return origin.relative_to(root).as_posix() if origin.is_relative_to(root) else staged

    def planned(self) -> list[Configuration]:
        """With the sources as they are written, which show what the sweep has gained."""
        written = {tunable.name: tunable.value for tunable in self.tunables}
        known = {name: value for name, value in written.items() if value} if all(written.values()) else {}
        beside = [Configuration(values=known, as_written=True)] * (known not in self.values)
        return beside + [Configuration(values=one, as_written=one == known) for one in self.values]

    @property
    def arguments(self) -> list[str]:
        """What repeats this sweep, after `gpt2prof`."""
        words = ["sweep", self.sources.variant.name]
        for axis in self.axes:
            words += ["-D", f"{axis.file and axis.file + ':'}{axis.name}={','.join(axis.values)}"]
        words += [word for text in self.constraints for word in ("--where", text)]
        words += [word for op in self.run.ops for word in ("--op", op)]
        return [*words, "--shape", str(self.shape)]

    @property
    def digest(self) -> str:
        settings = self.run.settings
        return digest_of(self.sources.digest, self.arguments, self.run.options.flags, settings.checkpoint)


@dataclass(frozen=True)
class Compiled:
    """What is kept of a build, to tell what the configurations change."""

    outlines: Mapping[str, Hashable]  # by op, and under "" what the pass runs outside any op
    host_digests: Mapping[str, str]  # by op
    digest: Hashable
    kernels: Mapping[str, Sequence[KernelResources]]  # by op, and under "" all of them
    own_streams: bool

    @classmethod
    def of(cls, build: Build) -> "Compiled":
        program = build.program
        outlines: dict[str, Hashable] = {op: reach.outline for op, reach in program.ops.items()}
        on_host = {op: reach.host_digest for op, reach in program.ops.items()}
        outlines[""] = program.forward.outline.difference(*(reach.outline for reach in program.ops.values()))
        every = resources_of(build)
        kernels = {
            op: [one for one in every if one.kernel.partition("<")[0] in {k.name for k in reach.kernels}]
            for op, reach in program.ops.items()
        }
        digest = program.whole.device_digest, program.whole.host_digest
        return cls(outlines, on_host, digest, kernels | {"": every}, program.whole.has_own_streams)


def _ops_to_time(request: SweepRequest, compiled: Sequence[Compiled]) -> tuple[list[str], list[str]]:
    """The ops whose code the settings change, or none for the whole pass; and remarks on that choice."""
    sources = request.sources

    def launches_differently(op: str) -> bool:
        """The host's constants lie in one pool, so a change in one op alters every op's digest."""
        named = any(sources.model.mentions(MODEL_OPS[op].header, axis.name) for axis in request.axes)
        return named and len({one.host_digests[op] for one in compiled}) > 1

    differing = [op for op in ("", *MODEL_OPS) if len({one.outlines[op] for one in compiled}) > 1]
    changed = [op for op in ("", *MODEL_OPS) if op in differing or (op and launches_differently(op))]
    if request.run.ops:
        others = listed(op or "gpt2.cuh" for op in changed if op not in request.run.ops)
        remark = f"The settings also change {others}, which this sweep neither verifies nor times"
        return list(request.run.ops), [remark] * bool(others)
    in_model = any(re.search(rf"\b{axis.name}\b", sources.text("gpt2.cuh")) for axis in request.axes)
    restructured = not all(map(sources.defines, REQUIRED_OPS.values()))
    return ([] if "" in changed or in_model or restructured else changed), []


def _idle_names(request: SweepRequest, built: Sequence[tuple[Configuration, Compiled]]) -> list[str]:
    """Those whose values all give the same code, whatever the others are."""

    def is_idle(name: str) -> bool:
        rest = grouped(built, lambda pair: tuple(item for item in pair[0].values.items() if item[0] != name))
        compared = [alike for alike in rest.values() if len(alike) > 1]
        return bool(compared) and all(len({own.digest for _, own in alike}) == 1 for alike in compared)

    return [axis.name for axis in request.axes if is_idle(axis.name)]


def _heaviest(
    compiled: Sequence[Compiled], ops: Sequence[str]
) -> Callable[[Compiled], KernelResources | None]:
    def kernels(one: Compiled) -> list[KernelResources]:
        return [kernel for op in ops or [""] for kernel in one.kernels[op]]

    unchanged = set.intersection(*(set(kernels(one)) for one in compiled))
    return lambda one: max(kernels(one), key=lambda own: (own not in unchanged, own.registers), default=None)


def _build(request: SweepRequest, say: Say, jobs: int | None) -> tuple[list[Configuration], list[Build]]:
    planned, sources = request.planned(), request.sources
    staged = [
        sources if one.as_written else with_values(sources, one.values, request.tunables) for one in planned
    ]
    of_sources = {id(own): one for own, one in zip(staged, planned, strict=True)}

    def describe(build: Build) -> str:
        one = of_sources[id(build.sources)]
        if not build.ok:
            one.fate = Fate.UNCOMPILABLE
            one.reason = brief(build.errors[0].replace(f"{request.run.workspace.root}/", ""))
        return f"{one.label}: {'built' if build.ok else one.fate}"

    say(f"Building {counted(len(planned), 'configuration')} of {sources.variant.name} for {request.run.arch}")
    return planned, build_all(staged, request.run.options, jobs, say, describe)


def prepare_sweep(request: SweepRequest, say: Say, jobs: int | None = None) -> RunFolder:
    settings, sources = request.run.settings, request.sources
    planned, builds = _build(request, say, jobs)
    built = []
    for one, build in zip(planned, builds, strict=True):
        if build.ok:
            one.precision = build.precision
            built.append((one, Compiled.of(build)))
    if not built:
        raise InputError(f"no configuration compiles, so correct this first: {planned[0].reason}")
    compiled = [own for _, own in built]
    if len(compiled) > 1 and len({own.digest for own in compiled}) == 1:
        raise InputError("every configuration compiles to the same code; sweep names that the kernels use")
    ops, remarks = _ops_to_time(request, compiled)
    remarks += [f"{name} does not change the compiled code" for name in _idle_names(request, built)]
    remarks += ["Decoding with the cache is neither verified nor timed"] * method_of(sources).has_cache
    heaviest = _heaviest(compiled, ops)
    for one, own in built:
        one.kernel = heaviest(own)

    run, name, created = RunFolder.create(request.run.project.runs_dir / SWEEPS), sources.variant.name, now()
    for number, build in enumerate(builds):
        if build.ok:
            run.library(str(number)).parent.mkdir(parents=True)
            shutil.copyfile(build.library, run.library(str(number)))
    sweep = Sweep(
        variant=name,
        source_hash=sources.digest,
        request=request.digest,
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
    record = VariantRecord(
        name=name,
        optional_ops=[op.name for op in ops_in("model", sources) if op.optional],
        uncallable_ops=[op for op in REQUIRED_OPS if not sources.defines(REQUIRED_OPS[op])],
        steps={"build": Step(state="passed"), SWEEP: Step()},
    )
    run.save(
        Manifest(
            tool_version=__version__,
            created=created,
            command=shlex.join(["gpt2prof", *request.arguments]),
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
    for run in [] if fresh else RunFolder.all(request.run.project.runs_dir / SWEEPS):
        try:
            sweep = read_sweep(run)
        except (InputError, OSError):
            continue
        if sweep.request == request.digest and (not gpu or sweep.gpu in ("", gpu)):
            if sweep.finished:
                break
            say(
                f"Resuming {run.path.name}, which has the same sources and settings; --fresh would start anew"
            )
            return run
    return prepare_sweep(request, say, jobs)
