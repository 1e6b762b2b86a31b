"""What comes before the GPU: weights, builds, rules, and a run folder that no later edit can change."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from gpt2_prof import __version__
from gpt2_prof.core import BUDGET_S, InputError, Shape, Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.files import typed_path
from gpt2_prof.core.metrics import NcuSet
from gpt2_prof.core.processes import TIMEOUT_S, Say
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.stacks import candidate_stacks, worth_measuring
from gpt2_prof.measure.weights import find_checkpoint
from gpt2_prof.rules.judge import judge
from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import STEPS, KernelFacts, Manifest, Settings, State, Step, VariantRecord
from gpt2_prof.runs.records import Rules, SourceTexts
from gpt2_prof.runs.sources import kept_texts
from gpt2_prof.toolchain.build import Build, BuildOptions, build_all, build_standalone
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.shim import ops_in
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workloads.checkpoint import read_config
from gpt2_prof.workspace.assignment import load_assignment
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import Sources
from gpt2_prof.workspace.variants import Workspace

MAX_SHAPES = 16


@dataclass(frozen=True)
class RunRequest:
    """What to measure. `shapes` and `weights` fall back on gpt2prof.toml."""

    project: Project
    workspace: Workspace
    variants: Sequence[Variant]
    arch: str
    shapes: Sequence[str] | None = None
    weights: str | None = None
    ncu_set: NcuSet = NcuSet.named
    budget_s: float = BUDGET_S
    timeout_s: float = TIMEOUT_S
    steps: Sequence[str] = STEPS
    with_stack: bool = False  # also measure the best stack of the variants

    def __post_init__(self) -> None:
        self.parsed_shapes()  # a typing mistake is refused before anything slow begins

    def parsed_shapes(self) -> list[Shape]:
        shapes = list(dict.fromkeys(map(Shape.parse, self.shapes or self.project.config.shapes)))
        if len(shapes) > MAX_SHAPES:
            raise InputError(f"{len(shapes)} shapes are too many for one run; give at most {MAX_SHAPES}")
        return shapes

    @cached_property
    def options(self) -> BuildOptions:
        return BuildOptions.of(self.project, self.arch)

    @cached_property
    def sources(self) -> dict[Variant, Sources]:
        """With the baseline's, which the rules need even if it is not measured."""
        return {variant: self.workspace.sources(variant) for variant in (Variant(), *self.variants)}

    @cached_property
    def settings(self) -> Settings:
        config = self.project.config
        shapes = self.parsed_shapes()
        weights = self.weights or config.weights
        if not self.weights and self.project.path(weights).exists():
            weights = str(self.project.path(weights))
        checkpoint = find_checkpoint(weights)
        model = read_config(checkpoint)
        if too_long := [shape for shape in shapes if model.max_positions < shape.T]:
            raise InputError(
                f"{weights} has {model.max_positions} positions, too few for {too_long[0]}; shorten T"
            )
        return Settings(
            shapes=shapes,
            weights=Path(weights).name if typed_path(weights).exists() else weights,
            checkpoint=str(checkpoint),
            model=model,
            arch=self.arch,
            budget_s=self.budget_s,
            timeout_s=self.timeout_s,
            ncu_set=self.ncu_set,
            tool_paths=config.tools.chosen(),
        )

    @property
    def typed_variants(self) -> list[str]:
        """Only a run that names no variant gets a stack."""
        return [] if self.with_stack else [variant.name for variant in self.variants]

    @property
    def command(self) -> str:
        """What repeats this run, typed in the workspace."""
        words = ["gpt2prof", "run", *self.typed_variants]
        words += [word for shape in self.settings.shapes for word in ("--shape", str(shape))]
        words += ["--weights", self.settings.weights]
        if self.workspace.baseline != self.workspace.root / "kernels":
            words += ["--baseline", self.workspace.baseline.name]
        return shlex.join([*words, "--set", "full"] if self.ncu_set == "full" else words)


def kernel_facts(instances: Sequence[Kernel]) -> KernelFacts:
    """The instances of a template share a name."""
    return KernelFacts(
        multiplies=any(traits(kernel).multiplies for kernel in instances),
        tensor_formats=sorted({name for kernel in instances for name in traits(kernel).tensor_formats}),
        prints=any("vprintf" in body for kernel in instances for body in kernel.bodies),
    )


def freeze(run: RunFolder, request: RunRequest, build: Build, baseline: Build) -> VariantRecord:
    sources, name, root = build.sources, build.sources.variant.name, request.workspace.root
    steps = {step: Step() for step in request.steps}
    record = VariantRecord(
        name=name,
        macros=dict(sources.variant.macros),
        against=sources.variant.against,
        optional_ops=[op.name for op in ops_in("model", sources) if op.optional],
        source_hash=sources.digest,
        files=sources.hashes,
        origins={f: str(p.relative_to(root)) for f, p in sources.origins.items() if p.is_relative_to(root)},
        changed=sources.changed_from(baseline.sources),
        flags=build.flags,
    )
    sources.stage(run.sources(name))
    if not build.ok:
        record.steps = {step: Step(state="skipped", detail="build failed") for step in steps}
        record.steps["build"] = Step(state="failed", detail=build.errors[0])
        return record
    shutil.copyfile(build.library, run.library(name))
    record.precision, record.steps = build.precision, steps | {"build": Step(state="passed")}
    kernels = grouped(
        (*build.program.whole.kernels, *build.program.untraced.kernels), lambda kernel: kernel.name
    )
    record.kernels = {name: kernel_facts(alike) for name, alike in kernels.items()}
    record.may_use_tma = build.program.whole.may_use_tma or build.program.untraced.may_use_tma
    if "rules" in steps:
        results = judge(build, baseline, request.workspace, load_assignment(request.project))
        write_record(run.record(name, "rules"), Rules(results=results))
        failures = [result.message for result in results if result.level == "failure"]
        warnings = [f"warning: {result.message}" for result in results if result.level == "warning"]
        state: State = "failed" if failures else "passed"
        record.steps["rules"] = Step(state=state, detail="; ".join(failures or warnings))
    return record


def prepare_run(request: RunRequest, runs_dir: Path, say: Say, jobs: int | None = None) -> RunFolder:
    settings, options = request.settings, request.options
    assignment = load_assignment(request.project)  # a mistake in it should cost no build
    stacks = candidate_stacks(request.sources, assignment) if request.with_stack else []
    sources = request.sources | {stack: request.workspace.sources(stack) for stack in stacks}
    stacks = worth_measuring(stacks, sources, say)
    sources = {variant: sources[variant] for variant in (*request.sources, *stacks)}
    say(f"Building {', '.join(variant.name for variant in (*request.variants, *stacks))} for {request.arch}")
    built = build_all(list(sources.values()), options, jobs, lambda build: say(build.describe()))
    builds = dict(zip(sources, built, strict=True))
    ceilings = build_standalone("ceilings", options) if "timing" in request.steps else None

    run = RunFolder.create(runs_dir)
    manifest = Manifest(
        tool_version=__version__,
        created=now(),
        command=request.command,
        bundled_kernels=request.workspace.is_bundled,
        settings=settings,
        tools={"nvcc": options.toolkit.version, "torch": version("torch")},
        variants=[freeze(run, request, builds[variant], builds[Variant()]) for variant in request.variants],
    )
    for stack in stacks:
        manifest.stacks.append(freeze(run, request, builds[stack], builds[Variant()]))
        manifest.stacks[-1].automatic, manifest.stacking = True, Step()
    contents = (
        (record, sources[record.variant].contents) for record in (*manifest.variants, *manifest.stacks)
    )
    texts = {digest: text for pair in contents for digest, text in kept_texts(*pair).items()}
    write_record(run.source_texts, SourceTexts(by_hash=texts))
    if ceilings and ceilings.ok:
        shutil.copyfile(ceilings.library, run.ceilings_library)
        manifest.peers = Step()
    elif ceilings:
        manifest.peers = Step(state="skipped", detail=ceilings.errors[0])
    for variant in manifest.variants:
        if detail := variant.steps.get("rules", Step()).detail:
            say(f"{variant.name} rules: {variant.state('rules')}. {detail}")
    run.save(manifest)
    return run
