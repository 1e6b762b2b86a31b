"""What a sweep's configurations change, by their builds. That decides which ops are verified and timed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.occupancy import KernelResources
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.source.dependencies import dependency_digests
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.resources import resources_of

OUTSIDE = "gpt2.cuh"  # stands for what a pass runs outside any op


@dataclass(frozen=True)
class BuildSummary:
    """What a sweep needs to know of one configuration's build."""

    code: Mapping[str, Hashable]  # by op. Where two builds differ in this, the op does.
    digest: Hashable  # where two builds agree in this, nothing differs
    kernels: Mapping[str, Sequence[KernelResources]]  # by op; under OUTSIDE, all of them
    own_streams: bool

    @classmethod
    def of(cls, build: Build) -> "BuildSummary":
        """Summarize a build. Ops' host code is compared as source, since their constants share one pool."""
        program, every = build.program, resources_of(build)
        source = build.preprocessed.read_text(errors="replace")
        written = dependency_digests(source, (op.function for op in MODEL_OPS.values()))

        names = {op: {kernel.name for kernel in reach.kernels} for op, reach in program.ops.items()}
        kernels = {op: [used for used in every if used.kernel.partition("<")[0] in names[op]] for op in names}
        code: dict[str, Hashable] = {
            op: (reach.outline, written[MODEL_OPS[op].function], frozenset(k.bounds for k in reach.kernels))
            for op, reach in program.ops.items()
        }
        code[OUTSIDE] = program.forward.outline.difference(*(reach.outline for reach in program.ops.values()))
        digest = program.whole.device_digest, program.whole.host_digest
        return cls(code, digest, kernels | {OUTSIDE: every}, program.whole.has_own_streams)


def changed_ops(compiled: Sequence[BuildSummary]) -> list[str]:
    return [op for op in (*MODEL_OPS, OUTSIDE) if len({summary.code[op] for summary in compiled}) > 1]


def has_no_effect(name: str, built: Sequence[tuple[Mapping[str, str], BuildSummary]]) -> bool:
    """Whether all values of a swept name give the same code, whatever the other names' values are."""
    rest = grouped(built, lambda pair: tuple(item for item in pair[0].items() if item[0] != name))
    compared = [alike for alike in rest.values() if len(alike) > 1]
    return bool(compared) and all(len({own.digest for _, own in alike}) == 1 for alike in compared)


def heaviest_kernel(
    compiled: Sequence[BuildSummary], ops: Sequence[str]
) -> Callable[[BuildSummary], KernelResources | None]:
    """Return a function that picks a build's kernel with the most registers, of those that vary."""

    def kernels(summary: BuildSummary) -> list[KernelResources]:
        return [kernel for op in ops or [OUTSIDE] for kernel in summary.kernels[op]]

    unchanged = set.intersection(*(set(kernels(summary)) for summary in compiled))
    return lambda summary: max(
        kernels(summary), key=lambda own: (own not in unchanged, own.registers), default=None
    )
