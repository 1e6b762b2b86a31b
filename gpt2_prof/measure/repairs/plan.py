"""A run's repairs as edited copies of its sources, and what trying each is expected to cost."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.files import replacing
from gpt2_prof.core.places import Place
from gpt2_prof.diagnoses import mechanical
from gpt2_prof.diagnoses.mechanical import RepairCandidate
from gpt2_prof.diagnoses.problem import VariantProblem
from gpt2_prof.diagnoses.slowdown import HostProblem, KernelProblem, Slowdown
from gpt2_prof.measure import estimate
from gpt2_prof.measure.repairs.patches import edited, first_changed_line, patch_of
from gpt2_prof.measure.repairs.recipe import RepairRecipe, require_sources
from gpt2_prof.ops import STANDALONE_OPS
from gpt2_prof.runs.folder import RunFolder
from gpt2_prof.runs.manifest import CORRECTNESS_STEPS, Manifest, VariantRecord
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.runs.trials import RepairTrial
from gpt2_prof.source.edits import Replacement, SourceEdit, overlap
from gpt2_prof.workloads import WORKLOAD_OF_PHASE
from gpt2_prof.workloads.forward import FORWARD
from gpt2_prof.workloads.generate import SEQUENCE
from gpt2_prof.workspace.sources import Sources

TIMING_BUDGET_S = 1.5  # for a copy at one shape
STARTING_S = 2  # of the processes that time it there
LEAST_CHECKING_S = 12  # a single copy takes longer than one of many side by side
TOO_SLOW_MS = 2000  # a longer pass is timed only if there is no shorter one


@dataclass(frozen=True, eq=False)
class Repair:
    """One candidate, with its variant's sources as the run kept them."""

    candidate: RepairCandidate
    name: str  # of its patch, without the suffix
    record: VariantRecord  # as the run's records judge it
    original: Sources
    pass_ms: Mapping[Scenario, float]  # of the variant in the run, wherever it is right

    @property
    def cures(self) -> str:
        """The check that finds its defect. Empty for a repair that has to gain time."""
        problem = self.candidate.problem
        step = problem.step if isinstance(problem, VariantProblem) and problem.is_defect else None
        return step if step and step in CORRECTNESS_STEPS else ""

    @property
    def beside_model(self) -> bool:
        """Whether it changes only ops that no pass calls."""
        return bool(self.candidate.ops) and STANDALONE_OPS.keys() >= set(self.candidate.ops)

    @property
    def in_host_code(self) -> bool:
        problem = self.candidate.problem
        return isinstance(problem, HostProblem) or (
            isinstance(problem, KernelProblem) and problem.in_host_code
        )

    @property
    def scenarios(self) -> list[Scenario]:
        """Where it is timed: at its problem's shape of generation, or the shortest and longest pass."""
        timed, problem = self.pass_ms, self.candidate.problem
        if self.beside_model:
            return []
        if isinstance(problem, Slowdown) and (shape := problem.profile.shape) and shape.new:
            return [case for case in timed if case.shape == shape]  # the prompt, the step, or both
        passes = sorted((case for case in timed if case.phase == FORWARD), key=lambda case: case.shape.tokens)
        longer = [] if self.cures else [case for case in passes[1:] if timed[case] <= TOO_SLOW_MS]
        return passes[:1] + longer[-1:]


@dataclass(frozen=True, eq=False)
class EditedCopy:
    repair: Repair  # the first, if it makes several
    name: str
    edits: Sequence[SourceEdit]
    sources: Sources

    @classmethod
    def of(cls, repair: Repair, name: str, edits: Sequence[SourceEdit]) -> "EditedCopy | None":
        """None if the edits overlap, change nothing, or lie in a file outside the workspace."""
        original, by_file = repair.original, _by_file(edits)
        if any(map(overlap, by_file.values())) or not by_file.keys() <= repair.record.origins.keys():
            return None
        changed = {file: edited(original.contents[file], own) for file, own in by_file.items()}
        sources = replace(original, contents=original.contents | changed)
        return cls(repair, name, edits, sources) if sources.contents != original.contents else None

    @property
    def variant(self) -> str:
        return self.repair.record.name

    @property
    def _changes(self) -> dict[str, tuple[bytes, bytes]]:
        old, new = self.repair.original.contents, self.sources.contents
        return {file: (old[file], new[file]) for file in sorted(new) if old[file] != new[file]}

    @property
    def places(self) -> list[Place]:
        return [Place(file, first_changed_line(*both)) for file, both in self._changes.items()]

    def write_patch(self, path: Path) -> None:
        about = [f"For {self.variant}. Use `git apply` in the workspace.", *(e.summary for e in self.edits)]
        files = {self.repair.record.origins[file]: both for file, both in self._changes.items()}
        with replacing(path) as partial:
            partial.write_bytes(patch_of(about, files))


def _by_file(edits: Iterable[SourceEdit]) -> dict[str, list[Replacement]]:
    by_file: dict[str, list[Replacement]] = {}
    for edit in edits:
        for file, replacements in edit.replacements.items():
            by_file.setdefault(file, []).extend(replacements)
    return by_file


def _timed(results: Results, variant: str) -> dict[Scenario, float]:
    """Return the ms of each pass and step at which the variant is right and was timed."""
    phases = {FORWARD: results, **results.generation}
    return {
        Scenario(workload=WORKLOAD_OF_PHASE[phase], phase=phase, shape=shape): timing.ms
        for phase, own in phases.items()
        for (name, shape), timing in own.timings.items()
        if name == variant and shape and phase != SEQUENCE
    }


@dataclass(frozen=True)
class RepairPlan:
    results: Results
    recipe: RepairRecipe
    copies: Mapping[Repair, Sequence[EditedCopy]]  # the most promising repair first, and its likeliest edit

    @classmethod
    def of(cls, run: RunFolder) -> "RepairPlan":
        """A stack that the run chose is left out, since its folders have their own repairs."""
        require_sources(run, manifest := run.load())
        results, recipe = load_results(run), RepairRecipe.read(run, manifest.settings)
        built = {r.name: r for r in results.manifest.asked_for if r.state("build") == "passed"}
        originals = {name: recipe.sources(run, record) for name, record in built.items()}
        copies: dict[Repair, Sequence[EditedCopy]] = {}
        uses: Counter[str] = Counter()
        seen: set[tuple[str, str]] = set()
        for candidate in mechanical.candidates(results, recipe.assignment):
            if (variant := candidate.variant) not in built:
                continue
            stem = re.sub(r"[^\w.+-]+", "-", f"{variant}-{candidate.kind}")
            name = f"{stem}-{uses[stem] + 1}" if uses[stem] else stem
            repair = Repair(candidate, name, built[variant], originals[variant], _timed(results, variant))
            if own := list(_distinct_copies(repair, seen)):
                copies[repair] = own
                uses[stem] += 1
        return cls(results, recipe, copies)

    def _trials(self, manifest: Manifest, repair: Repair) -> dict[EditedCopy, RepairTrial | None]:
        by_digest = {trial.digest: trial for trial in manifest.record(repair.record.name).trials}
        return {copy: by_digest.get(copy.sources.digest) for copy in self.copies[repair]}

    def kept(self, manifest: Manifest) -> dict[EditedCopy, RepairTrial]:
        every = (pair for repair in self.copies for pair in self._trials(manifest, repair).items())
        return {copy: trial for copy, trial in every if trial and trial.kept}

    def untried(self, manifest: Manifest) -> list[list[EditedCopy]]:
        """Return the edits without a trial, repair by repair. A defect needs none once it is cured."""
        left = []
        for repair in self.copies:
            found = self._trials(manifest, repair)
            is_cured = repair.cures and any(trial and trial.kept for trial in found.values())
            can_be_judged = repair.cures or repair.scenarios or repair.beside_model
            if can_be_judged and not is_cured and not all(found.values()):
                left.append([copy for copy, trial in found.items() if not trial])
        return left

    def trying_s(self, copies: Sequence[EditedCopy]) -> float:
        """Return the time to time these built copies beside their variants, and to check one a repair."""
        manifest, timing_s, checking_s = self.results.manifest, 0.0, 0.0
        for own in grouped(copies, lambda copy: copy.variant).values():
            timed, scenarios = own[0].repair.pass_ms, {s for c in own for s in c.repair.scenarios}
            each_s = sum(STARTING_S + max(TIMING_BUDGET_S, 2 * timed[case] / 1000) for case in scenarios)
            each_s += estimate.FIXED_S["window"] if any(copy.repair.beside_model for copy in own) else 0
            timing_s += (len(own) + 1) * each_s
            checking_s += len({c.repair for c in own}) * estimate.checking_s(manifest, own[0].repair.record)
        return timing_s + max(LEAST_CHECKING_S, checking_s)

    def expected_s(self, copies: Sequence[EditedCopy]) -> float:
        return estimate.building_s(len(copies)) + self.trying_s(copies)


def _distinct_copies(repair: Repair, seen: set[tuple[str, str]]) -> Iterator[EditedCopy]:
    """Yield a copy for each edit that gives the variant sources that no other has."""
    for number, edit in enumerate(edits := repair.candidate.edits, 1):
        copy = EditedCopy.of(repair, f"{repair.name}.{number}" if len(edits) > 1 else repair.name, [edit])
        if copy and (key := (copy.variant, copy.sources.digest)) not in seen:
            seen.add(key)
            yield copy
