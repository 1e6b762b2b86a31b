"""Each folder's questions, by topic: from a run, or from a workspace's sources alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpt2_prof.analysis.design import EXAMPLE_SHAPE, design_in, design_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE, ModelConfig, Variant
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import at, listed, sentences
from gpt2_prof.diagnoses.problem import Problem
from gpt2_prof.ops import noun
from gpt2_prof.report.demo import host
from gpt2_prof.report.demo.architecture import architecture_questions, permute_question
from gpt2_prof.report.demo.code import FolderCode
from gpt2_prof.report.demo.kernels import KernelQuestions
from gpt2_prof.report.demo.measured import MeasuredQuestions
from gpt2_prof.report.demo.question import Question, lines_at, quoted
from gpt2_prof.runs.manifest import VariantRecord
from gpt2_prof.source.gemm_calls import gemm_calls
from gpt2_prof.source.kernel_accesses import KernelAccesses
from gpt2_prof.source.rewriting.written import KernelEntry
from gpt2_prof.source.values import depends_on_parameters
from gpt2_prof.workspace.variants import Workspace

PERMUTES = ("permute_kernel", "unpermute_kernel")  # of the course's starter code


class FolderQuestions(NamedTuple):
    variant: str
    topics: Mapping[str, Sequence[Question]]  # by a heading with inline markup


def _launches(code: FolderCode, own: Sequence[KernelEntry]) -> Iterator[Question]:
    """Yield which kernels make up an op, where there are several."""
    places = {entry.kernel.place for entry in own}
    for function in code.functions.values():
        kernels = quoted(entry.kernel.name for entry in function.launches)
        if len(kernels) > 1 and any(entry.kernel.place in places for entry in function.launches):
            library = quoted(call.function for call in gemm_calls(function.reached))
            answer = sentences(
                f"It can launch {listed(kernels)}.", bool(library) and f"It also calls {listed(library)}."
            )
            sites = (entry.frame.caller.node.place for entry in function.launches if entry.frame.caller)
            yield Question(f"Which kernels does `{function.name}` use?", answer, lines_at(code.source, sites))


def _on_the_code(code: FolderCode, own: Sequence[KernelAccesses]) -> Iterator[Question]:
    source = code.source
    if source.record.name != BASELINE and source.record.changed:
        files = listed(quoted(file.removeprefix("kernels/") for file in source.record.changed))
        yield Question("Which files differ from the baseline's?", f"{files}.")
    yield from _launches(code, [kernel.entry for kernel in own])
    calls = (call for function in code.functions.values() for call in gemm_calls(function.reached))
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

    def _on_kernel(self, variant: str, kernel: KernelAccesses) -> list[Question]:
        """The design has the launch that the run measured, if it did."""
        source, results, entry = self._codes[variant].source, self._results, kernel.entry
        profiles = results.main_profiles(variant)[-1:] if results else []
        parts = (part for own in profiles for part in own.by_cost if part.main.kernel == entry.kernel.name)
        part = next(parts, None)
        if results and part and (design := design_of(results, part)) and design.place == entry.kernel.place:
            launch = f"That is its launch for {noun(part.name)}{at(part.shape)}."
            return KernelQuestions(source, kernel, design, launch).all()
        design = design_in(self._codes[variant].queries(entry.code), entry.kernel.name)
        by_size = design.threads and any(map(depends_on_parameters, entry.configuration[1:2]))
        sizes = f"those{at(design.shape)}" if design.shape else f"a step's after {EXAMPLE_SHAPE.T} tokens"
        launch = f"The block's size follows the op's sizes, here {sizes}." if by_size else ""
        return KernelQuestions(source, kernel, design, launch).all()

    def questions(self, variant: str) -> FolderQuestions:
        code, results = self._codes[variant], self._results
        baseline = self._codes.get(BASELINE) if variant != BASELINE else None
        own = list(map(KernelAccesses, code.own_kernels(baseline)))
        topics: dict[str, list[Question]] = {}
        if variant == BASELINE:
            model = results.manifest.settings.model if results else ModelConfig()
            topics["GPT-2 and its ops"] = list(architecture_questions(code.source, model))
            if permutes := [k.entry.kernel.place for k in own if k.entry.kernel.name in PERMUTES]:
                topics["GPT-2 and its ops"].append(permute_question(code.source, permutes))
        topics["The code"] = list(_on_the_code(code, own))
        for kernel in own:
            topics.setdefault(f"`{kernel.entry.kernel.name}`", []).extend(self._on_kernel(variant, kernel))
        if results:
            problems = [problem for problem in self._advice if problem.variant == variant]
            topics["This run"] = MeasuredQuestions(results, variant, problems).all()
        return FolderQuestions(variant, {heading: asked for heading, asked in topics.items() if asked})
