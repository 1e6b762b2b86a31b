"""Each folder's questions, by topic: from a run, or from a workspace's sources alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpt2_prof.analysis.design import KernelDesign, design_in, design_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE, ModelConfig, Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.report.demo import host
from gpt2_prof.report.demo.architecture import architecture_questions
from gpt2_prof.report.demo.kernels import KernelQuestions
from gpt2_prof.report.demo.measured import MeasuredQuestions
from gpt2_prof.report.demo.question import Question, lines_at, quoted
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.source.gemm_calls import gemm_calls
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.launch_settings import launch_settings
from gpt2_prof.source.rewriting.written import KernelEntry, WrittenCode
from gpt2_prof.source.values import CallFrame, Expression
from gpt2_prof.source.walk import SourceWalk
from gpt2_prof.workspace.variants import Workspace

# A gpt2.cuh of the team's own may launch kernels that belong to no op.
ROOTS = (*(op.function for op in MODEL_OPS.values()), "gpt2_forward", "gpt2_step")


class FolderQuestions(NamedTuple):
    variant: str
    topics: Mapping[str, Sequence[Question]]  # by a heading with inline markup


@dataclass(frozen=True)
class FolderCode:
    source: TeamSource

    @cached_property
    def written(self) -> WrittenCode:
        return WrittenCode(self.source.texts)

    @cached_property
    def on_host(self) -> dict[str, list[Expression]]:
        """All that each root function reaches, less what earlier ones do for gpt2.cuh's."""
        found = {}
        for name in ROOTS:
            roots = (root for root in self.written.functions(name) if root.runs_on(device=False))
            walks = (SourceWalk(self.written, device=False).through(CallFrame(r, r.node)) for r in roots)
            found[name] = [part for walk in walks for part in walk]
        in_ops = {part.node for op in MODEL_OPS.values() for part in found[op.function]}
        return found | {name: [p for p in found[name] if p.node not in in_ops] for name in ROOTS[-2:]}

    @cached_property
    def kernels(self) -> dict[str, list[KernelEntry]]:
        """The kernels that each root function launches."""
        return {root: self.written.launched_by(parts) for root, parts in self.on_host.items()}

    def _fingerprint(self, root: str, kernel: str) -> object:
        """Return a key that is equal for one kernel, with the same constants and launches."""
        entries = [entry for entry in self.kernels[root] if entry.kernel.name == kernel]
        functions = {part.frame.function.node.text for entry in entries for part in entry.reached}
        constants = {self.written.constant(name) for e in entries for name in e.names if name[0].isupper()}
        return functions, constants, launch_settings(self.source.texts, root, kernel)

    def own_kernels(self, baseline: "FolderCode | None") -> list[KernelEntry]:
        """Return each kernel once, less those that it only inherits or copies from the baseline."""
        found: dict[str, KernelEntry] = {}
        for root, entries in self.kernels.items():
            for entry in (entry for entry in entries if entry.kernel.name not in found):
                name, places = entry.kernel.name, {part.node.place for part in entry.reached}
                places |= {size.node.place for size in entry.configuration}
                if all(map(self.source.is_inherited, places)):
                    continue
                if not baseline or self._fingerprint(root, name) != baseline._fingerprint(root, name):
                    found[name] = entry
        return list(found.values())


def _launches(code: FolderCode, own: Sequence[KernelEntry]) -> Iterator[Question]:
    """Yield which kernels make up an op, where there are several."""
    names = {entry.kernel.name for entry in own}
    for root, entries in code.kernels.items():
        kernels = [entry.kernel.name for entry in entries]
        if len({*kernels}) > 1 and not names.isdisjoint(kernels):
            library = quoted(call.function for call in gemm_calls(code.on_host[root]))
            answer = sentences(
                f"Its code has launches of {listed(quoted(kernels))}.",
                bool(library) and f"It also calls {listed(library)}.",
            )
            places = (entry.frame.caller.node.place for entry in entries if entry.frame.caller)
            yield Question(f"Which kernels does `{root}` use?", answer, lines_at(code.source, places))


def _on_the_code(code: FolderCode, own: Sequence[KernelAccesses]) -> Iterator[Question]:
    source = code.source
    if source.record.name != BASELINE and source.record.changed:
        files = listed(quoted(file.removeprefix("kernels/") for file in source.record.changed))
        yield Question("Which files differ from the baseline's?", f"{files}.")
    yield from _launches(code, [kernel.entry for kernel in own])
    calls = (call for parts in code.on_host.values() for call in gemm_calls(parts))
    for call, *_ in grouped(calls, lambda call: (call.places[-1], call.result)).values():
        if not all(map(source.is_inherited, call.places)):
            yield host.gemm_question(source, call)
    yield from host.cache_questions(source)
    yield from host.window_questions(source)
    yield from host.bounds_questions(source, own)
    yield from host.restrict_questions(source, own)


class Demo:
    """The questions on some folders. A folder's kernels are those that differ from the baseline's."""

    def __init__(
        self,
        sources: Mapping[str, TeamSource],
        results: Results | None = None,
        advice: Sequence[Problem] = (),
    ) -> None:
        self._codes = {name: FolderCode(source) for name, source in sources.items()}
        self._results, self._advice = results, advice

    @classmethod
    def of_workspace(cls, workspace: Workspace, names: Sequence[str]) -> "Demo":
        baseline, sources = workspace.sources(Variant(())), {}
        for name in dict.fromkeys([BASELINE, *names]):
            own, root = workspace.sources(workspace.variant(name)), workspace.root
            unchanged = workspace.unchanged_in(own, baseline)
            record = VariantRecord(
                name=name,
                files=own.hashes,
                origins={
                    f: p.relative_to(root).as_posix() for f, p in own.origins.items() if root in p.parents
                },
                changed=[file for file in own.hashes if file not in unchanged],
            )
            sources[name] = TeamSource(record, {own.hashes[file]: text for file, text in own.texts.items()})
        return cls(sources)

    @property
    def folders(self) -> list[str]:
        """The baseline and each single folder. A stack has no code of its own."""
        return [name for name, code in self._codes.items() if len(code.source.record.variant.overlays) <= 1]

    def _design(self, variant: str, kernel: str) -> KernelDesign:
        """Return the design with the launch that the run measured, if it did."""
        profiles = self._results.main_profiles(variant)[-1:] if self._results else []
        part = next((part for own in profiles for part in own.by_cost if part.main.kernel == kernel), None)
        measured = design_of(self._results, part) if self._results and part else None
        return measured or design_in(self._codes[variant].source.code, kernel)

    def questions(self, variant: str) -> FolderQuestions:
        code, results = self._codes[variant], self._results
        baseline = self._codes.get(BASELINE) if variant != BASELINE else None
        own = list(map(KernelAccesses, code.own_kernels(baseline)))
        topics: dict[str, list[Question]] = {}
        if variant == BASELINE:
            model = results.manifest.settings.model if results else ModelConfig()
            topics["GPT-2 and its ops"] = list(architecture_questions(code.source, model))
        topics["The code"] = list(_on_the_code(code, own))
        for kernel in own:
            name = kernel.entry.kernel.name
            topics[f"`{name}`"] = KernelQuestions(code.source, kernel, self._design(variant, name)).all()
        if results:
            problems = [problem for problem in self._advice if problem.variant == variant]
            topics["This run"] = MeasuredQuestions(results, variant, problems).all()
        return FolderQuestions(variant, {heading: asked for heading, asked in topics.items() if asked})
