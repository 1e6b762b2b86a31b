"""What comes before the GPU: weights, builds, rules, and a run folder that no later edit can change."""

import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

from gpt2_prof import __version__
from gpt2_prof.core import BASELINE, BUDGET_S, InputError, Shape, Variant
from gpt2_prof.core.files import typed_path
from gpt2_prof.core.forks import in_forks
from gpt2_prof.core.metrics import NcuSet
from gpt2_prof.core.processes import TIMEOUT_S, Say, usable_cores
from gpt2_prof.core.records import write_record
from gpt2_prof.measure.freezing import freeze
from gpt2_prof.measure.repairs.recipe import RepairRecipe
from gpt2_prof.measure.stacks.automatic import composed_stacks, examine_stacks, purposes
from gpt2_prof.measure.stacks.kept_workspace import StackRecipe, keep_workspace
from gpt2_prof.measure.timing.op_choice import checked_ops, having_ops
from gpt2_prof.ops import REQUIRED_OPS
from gpt2_prof.rules.basis import measured_against
from gpt2_prof.rules.judge import judge
from gpt2_prof.runs.folder import OP_RUNS, RunFolder, now
from gpt2_prof.runs.manifest import STEPS, Manifest, Settings, Step, VariantRecord
from gpt2_prof.runs.records import SourceTexts
from gpt2_prof.runs.rule_results import Rules
from gpt2_prof.runs.sources import kept_texts
from gpt2_prof.toolchain.build import Build, BuildOptions, build_all, build_standalone
from gpt2_prof.workloads.checkpoint import read_config
from gpt2_prof.workloads.generate import COURSE_GENERATION, GENERATE, parse_generation
from gpt2_prof.workloads.weights import RANDOM, find_checkpoint
from gpt2_prof.workspace.assignment import Assignment, load_assignment
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.generation import method_of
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
    typed: bool = True  # the variants were; at milestone 2, only a run of the default ones gets a stack
    generate: Sequence[str] = ()  # as typed after --generate
    ops: Sequence[str] = ()  # if any are named, only they are verified and measured
    tries_repairs: bool = False  # the most promising, as a whole run's last step

    def __post_init__(self) -> None:
        self.parsed_shapes()  # a typing mistake is refused before anything slow begins
        self.asked_generation()
        if self.ops:
            object.__setattr__(self, "ops", checked_ops(self.ops, self.generate))
            chosen = having_ops(self.variants, self.ops, self.workspace, self.typed)
            object.__setattr__(self, "variants", chosen)
        elif {"rules", "timing"}.intersection(self.steps):  # the other steps compare nothing
            based = measured_against(self.variants, self.workspace, load_assignment(self.project))
            object.__setattr__(self, "variants", based)

    def asked_generation(self) -> list[Shape]:
        if len(self.generate) > MAX_SHAPES:
            raise InputError(f"--generate is given {len(self.generate)} times; give at most {MAX_SHAPES}")
        return list(dict.fromkeys(shape for text in self.generate for shape in parse_generation(text)))

    @cached_property
    def _with_cache(self) -> list[Variant]:
        return [
            variant
            for variant in self.variants
            if not self.ops and method_of(self.sources[variant]).has_cache
        ]

    def generates(self, sources: Sources) -> bool:
        """Whether a variant generates text. One with a KV cache always does, and so do its bases.

        A forward pass shows nothing of a cache.
        """
        compared = {name for variant in self._with_cache for name in (BASELINE, variant.against)}
        has_cache = not self.ops and method_of(sources).has_cache
        return bool(self.generate) or sources.variant.name in compared or has_cache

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
        """Return each variant's sources, and the baseline's, which the rules always need."""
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
        generation = self.asked_generation() or ([COURSE_GENERATION] if self._with_cache else [])
        if too_long := [shape for shape in (*shapes, *generation) if model.max_positions < shape.length]:
            raise InputError(
                f"{weights} has {model.max_positions} positions, too few for {too_long[0]}; shorten T"
            )
        return Settings(
            shapes=shapes,
            workloads={GENERATE: generation} if generation else {},
            ops=list(self.ops),
            milestone=config.milestone,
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
    def torch_processes(self) -> int:
        """Return how many of the run's processes that need torch are worth starting during the builds."""
        times = "timing" in self.steps
        each, more = (1 + times, 0) if self.ops else (1, 2 * times)  # the others are for a stack and PyTorch
        return min(each * len(self.variants) + more, usable_cores() // 2)

    @property
    def runs_dir(self) -> Path:
        return self.project.runs_dir / (OP_RUNS if self.ops else "")

    @property
    def typed_variants(self) -> list[str]:
        return [variant.name for variant in self.variants] if self.typed else []

    @property
    def command(self) -> str:
        """Return the command that repeats this run, when typed in the workspace."""
        settings, baseline = self.settings, self.workspace.baseline
        options = [
            *(f"--shape {shape}" for shape in settings.shapes),
            *(f"--generate {shlex.quote(text)}" for text in self.generate),
            *(f"--op {op}" for op in self.ops),
            "--counters" if self.ops and "ncu" in self.steps else "",
            f"--milestone {FINAL}" if settings.milestone == FINAL else "",
            f"--weights {shlex.quote(settings.weights)}",
            f"--baseline {shlex.quote(baseline.name)}" if baseline != self.workspace.root / "kernels" else "",
            "--set full" if self.ncu_set == "full" else "",
        ]
        return " ".join([shlex.join(["gpt2prof", "run", *self.typed_variants]), *filter(None, options)])


def _judged_record(
    run: RunFolder, request: RunRequest, build: Build, builds: Mapping[str, Build]
) -> VariantRecord:
    """Copy a build into the run, judge it by the assignment's rules, and return its record."""
    sources, assignment = build.sources, load_assignment(request.project)
    record = freeze(
        run,
        build,
        request.steps,
        request.workspace.root,
        request.workspace.unchanged_in(sources, request.sources[Variant()]),
        request.generates(sources),
        changes_output=any(overlay.changes_output for overlay in assignment.overlays_of(sources.variant)),
        whole_model=not request.ops,
    )
    if build.ok and "rules" in request.steps:
        baseline, basis = builds[BASELINE], builds.get(record.against)
        results = judge(build, baseline, request.workspace, assignment, basis=basis)
        write_record(run.record(record.name, "rules"), Rules(results=results))
        failures = [result.message for result in results if result.level == "failure"]
        warnings = [f"warning: {result.message}" for result in results if result.level == "warning"]
        record.steps["rules"] = Step(
            state="failed" if failures else "passed", detail="; ".join(failures or warnings)
        )
    return record


def _can_stack(sources: Sources) -> bool:
    """Whether a variant's model uses any op's header. If not, it ignores the overlays beneath it."""
    return any(map(sources.model.needs_header, REQUIRED_OPS.values()))


def _stack_recipe(request: RunRequest, assignment: Assignment) -> StackRecipe | None:
    """Return how to build stacks, if a final run times several overlays and names no stack."""
    variants, settings, options = request.variants, request.settings, request.options
    bases = {variant.against for variant in variants}  # a stack that is only a basis was not asked for
    if any(
        variant.macros or (len(variant.overlays) > 1 and variant.name not in bases) for variant in variants
    ):
        return None
    singles = [
        variant for variant in variants if len(variant.overlays) == 1 and _can_stack(request.sources[variant])
    ]
    exact = [
        variant.name
        for variant in singles
        if not any(overlay.changes_output for overlay in assignment.overlays_of(variant))
    ]
    times_passes = "timing" in request.steps and not settings.ops and Variant() in variants
    if settings.milestone != FINAL or not times_passes or len(exact) < 2:
        return None
    return StackRecipe(
        root=request.workspace.root,
        baseline=request.workspace.baseline,
        overlays=exact,
        purposes=purposes(assignment),
        steps=[step for step in request.steps if step != "rules"],  # those are judged on each overlay
        all_generate=bool(request.generate),
        nvcc=options.toolkit.nvcc,
        include=list(options.include),
        flags=list(options.extra_flags),
    )


def prepare_run(
    request: RunRequest, runs_dir: Path, say: Say, jobs: int | None = None, fresh: bool = False
) -> RunFolder:
    """Build the variants, and return a new run folder that has all that their steps need."""
    began = time.monotonic()
    if (request.weights or request.project.config.weights) != RANDOM:
        request.settings  # noqa: B018  Unusable weights should cost no build. Random ones are drawn beside it.
    options, milestone = request.options, request.project.config.milestone
    assignment = load_assignment(request.project)  # a mistake in it should cost no build
    in_advance = not (request.typed or request.ops) and milestone != FINAL and "timing" in request.steps
    stacks = composed_stacks(request.workspace, request.variants, assignment) if in_advance else {}
    sources = request.sources | stacks
    needed = request.sources if "rules" in request.steps else request.variants
    sources = {variant: sources[variant] for variant in (*needed, *stacks)}
    say(f"Building {', '.join(variant.name for variant in (*request.variants, *stacks))} for {request.arch}")
    with ThreadPoolExecutor(2) as beside:
        drawn = beside.submit(lambda: request.settings)
        with_peers = "timing" in request.steps and not request.ops
        started = beside.submit(build_standalone, "ceilings", options) if with_peers else None
        built = build_all(list(sources.values()), options, jobs, say)
    builds, ceilings = {build.sources.variant.name: build for build in built}, started and started.result()
    settings = drawn.result()

    run, every = RunFolder.create(runs_dir), (*request.variants, *stacks)
    records = in_forks([partial(_judged_record, run, request, builds[v.name], builds) for v in every])
    manifest = Manifest(
        tool_version=__version__,
        created=now(),
        command=request.command,
        bundled_kernels=request.workspace.is_bundled,
        fresh=fresh,
        settings=settings,
        tools={"nvcc": options.toolkit.version, "torch": version("torch")},
        variants=records[: len(request.variants)],
        stacks=records[len(request.variants) :],
    )
    for stack in manifest.stacks:
        stack.automatic, manifest.stacking = True, Step()
    examine_stacks(manifest, builds, request.workspace, assignment, say)
    if recipe := _stack_recipe(request, assignment):
        keep_workspace(run, recipe, request.sources.values())
        manifest.stacking = Step()
    texts = {
        digest: text
        for record in (*manifest.variants, *manifest.stacks)
        for digest, text in kept_texts(record, builds[record.name].sources.contents).items()
    }
    write_record(run.source_texts, SourceTexts(by_hash=texts))
    if ceilings and ceilings.ok:
        shutil.copyfile(ceilings.library, run.ceilings_library)
        manifest.peers = Step()
    elif ceilings:
        manifest.peers = Step(state="skipped", detail=ceilings.errors[0])
    for variant in manifest.variants:
        if detail := variant.steps.get("rules", Step()).detail:
            say(f"{variant.name} rules: {variant.state('rules')}. {detail}")
    if "timing" in request.steps and not request.ops:
        RepairRecipe.of(options, assignment, request.sources.values()).keep(run)
        manifest.repairs = Step() if request.tries_repairs else None
    manifest.seconds = round(time.monotonic() - began, 1)
    run.save(manifest)
    return run
