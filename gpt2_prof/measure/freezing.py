"""A build as a run keeps it: its library, its staged sources, and its record in the manifest."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpt2_prof.core.containers import digest_of, grouped
from gpt2_prof.ops import REQUIRED_OPS, local_attention
from gpt2_prof.runs.code_paths import SET_UP, CodePaths
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import EXTRA_STEPS, KernelFacts, Step, VariantRecord
from gpt2_prof.source.dependencies import dependency_digests
from gpt2_prof.source.size_constants import size_constants, with_space_keywords
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.ptx import Kernel
from gpt2_prof.toolchain.shim import ops_in
from gpt2_prof.toolchain.traits import traits
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import GENERATE, Method
from gpt2_prof.workspace.generation import method_of, resizes


def kernel_facts(instances: Sequence[Kernel]) -> KernelFacts:
    """Return the facts of the kernels with one name, such as the instances of a template."""
    return KernelFacts(
        multiplies=any(traits(kernel).multiplies for kernel in instances),
        tensor_formats=sorted({name for kernel in instances for name in traits(kernel).tensor_formats}),
        prints=any("vprintf" in body for kernel in instances for body in kernel.bodies),
        reads_grid_size=any("%nctaid" in body for kernel in instances for body in kernel.bodies),
    )


def op_digests(build: Build, source: str) -> dict[str, str]:
    """Return what identifies each op: its header, all the source that it names, and its kernels' code.

    gpt2.cuh counts too, since it may set up what the ops use.
    """
    sources, digests = build.sources, {}
    ops = ops_in("model", sources)
    named = dependency_digests(source, [op.function for op in ops])
    for op in ops:
        files = sources.hashes.get("gpt2.cuh"), sources.hashes.get(op.header), sources.outside
        kernels = sorted((kernel.symbol, kernel.digest) for kernel in build.program.ops[op.name].kernels)
        digests[op.name] = digest_of(files, build.flags, named[op.function], kernels)
    return digests


def code_paths(build: Build) -> CodePaths:
    program, sources = build.program, build.sources
    ops = ops_in("model", sources)
    kernels = {op.name: [kernel.symbol for kernel in program.ops[op.name].kernels] for op in ops}
    for workload, reach in {FORWARD: program.forward, GENERATE: program.running}.items():
        taken = set[str]().union(*kernels.values())
        kernels[workload] = [kernel.symbol for kernel in reach.kernels if kernel.symbol not in taken]
    functions = {op.name: op.function for op in ops} | {FORWARD: "gpt2_forward"}
    functions[GENERATE] = "gpt2_step" if method_of(sources) is Method.OWN_LOOP else "gpt2_forward"
    everything = program.kernels
    kernels[SET_UP] = sorted({kernel.symbol for kernel in everything}.difference(*kernels.values()))
    source = build.preprocessed.read_text(errors="replace")
    return CodePaths(
        kernels=kernels,
        with_shared_memory=[kernel.symbol for kernel in everything if kernel.has_shared_memory],
        constants={name: size_constants(source, function) for name, function in functions.items()},
        digests=op_digests(build, with_space_keywords(source)),
    )


def with_extra_steps(steps: Sequence[str], record: VariantRecord) -> list[str]:
    """Return the steps with the perplexity and the window added, where those apply.

    A windowed attention in the baseline is not measured again with each overlay that keeps it.
    """
    op = local_attention.OP
    windowed = op.name in record.optional_ops and (op.header in record.changed or not record.changed)
    applies = {"perplexity": windowed or record.changes_output, "window": windowed}
    extra = [step for step in EXTRA_STEPS if applies[step] and (step in steps or "timing" in steps)]
    return [*(step for step in steps if step not in EXTRA_STEPS), *extra]


def freeze(
    run: RunFolder,
    build: Build,
    steps: Sequence[str],
    root: Path,
    baseline_hashes: Mapping[str, str],
    generates: bool,
    changes_output: bool = False,
    whole_model: bool = True,
) -> VariantRecord:
    """Copy a build into the run, and return its record. `root` is the workspace's."""
    sources, name = build.sources, build.sources.variant.name
    record = VariantRecord(
        name=name,
        macros=dict(sources.variant.macros),
        against=sources.variant.against,
        optional_ops=[op.name for op in ops_in("model", sources) if op.optional],
        uncallable_ops=[name for name, op in REQUIRED_OPS.items() if not sources.defines(op)],
        generation=method_of(sources) if generates else None,
        resizes=resizes(sources) if generates else None,
        changes_output=changes_output,
        source_hash=sources.digest,
        files=sources.hashes,
        origins={
            file: str(path.relative_to(root))
            for file, path in sources.origins.items()
            if path.is_relative_to(root)
        },
        changed=[file for file, digest in sources.hashes.items() if baseline_hashes.get(file) != digest],
        flags=build.flags,
    )
    steps = with_extra_steps(steps, record) if whole_model else steps
    sources.stage(run.sources(name))
    if not build.ok:
        record.steps = {step: Step(state="skipped", detail="build failed") for step in steps}
        record.steps["build"] = Step(
            state="failed", detail=build.errors[0], place=build.error_place, needed_arch=build.needed_arch
        )
        return record
    shutil.copyfile(build.library, run.library(name))
    record.precision, record.pass_in_halves = build.precision, build.program.forward.multiplies_halves
    record.steps = {step: Step() for step in steps} | {"build": Step(state="passed")}
    kernels = grouped(build.program.kernels, lambda kernel: kernel.name)
    record.kernels = {name: kernel_facts(alike) for name, alike in kernels.items()}
    record.paths = code_paths(build)
    record.may_use_tma = build.program.may_use_tma
    record.own_streams = build.program.whole.has_own_streams
    return record
