"""Repairs that are mechanical enough to be made in a copy of the source, and then tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.source import TeamSource
from gpt2_prof.core import BASELINE
from gpt2_prof.diagnoses import speed
from gpt2_prof.diagnoses.advice import defects_of
from gpt2_prof.diagnoses.offers import Gauge, Offer
from gpt2_prof.diagnoses.problem import Problem, Urgency, VariantCase, VariantProblem, kinds_in
from gpt2_prof.diagnoses.time_lost import own_faults
from gpt2_prof.diagnoses.tuning import tunings
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.source.edits import SourceEdit
from gpt2_prof.workspace.assignment import Assignment

# By kind of repair, the techniques whose overlays are judged by how they differ in just that.
RIVALS = {"padding": ("padding", "swizzling"), "restrict": ("restrict",), "tile": ("configuration-sweep",)}


@dataclass(frozen=True)
class RepairCandidate:
    """A repair to try on one variant. Of its edits, such as pads of 1, 4 and 8, at most one is kept."""

    kind: str  # a word for the patch's name, such as "padding"
    variant: str
    edits: Sequence[SourceEdit]  # the likeliest first
    ops: Sequence[str]  # those whose code it changes
    problem: Problem | None  # None for one that is worth a try without a fault, such as `__restrict__`
    expected_ms: float  # the estimated saving in a pass, by which the most promising are chosen
    gauge: Gauge | None = None  # None if only the time, or for a race the sanitizer, can show it


def _problems_of(case: VariantCase, assignment: Assignment) -> Iterator[Problem]:
    """Yield what costs a variant time. A kernel of the baseline that overlays replace may stay as it is."""
    yield from (
        fault
        for fault in own_faults(case.results, case.variant)
        if fault.is_worth_repairing and fault.urgency is Urgency.TIME
    )
    yield from (
        problem for kind in kinds_in(speed, VariantProblem) for problem in kind.detect(case, assignment)
    )


def _keeps_the_rules(kind: str, case: VariantCase, assignment: Assignment) -> bool:
    """Whether the variant, and the overlays that are measured against it, still do what the course asks."""
    variant = case.record.variant
    if kind == "tf32":  # every overlay inherits the baseline's precision
        precisions = [overlay.precision for overlay in assignment.overlays_of(variant)]
        return case.variant != BASELINE and "fp32" not in precisions
    later = (record.variant for record in case.results.manifest.variants if record.against == case.variant)
    others = {
        technique
        for other in later
        if other.name != case.variant
        for technique in assignment.techniques_of(other)
    }
    return (others | set(assignment.techniques_of(variant)) - {kind}).isdisjoint(RIVALS.get(kind, ()))


def _ops_changed_by(edits: Sequence[SourceEdit], source: TeamSource) -> list[str]:
    """Return the ops that run code of a changed file. An edit to any other file may change them all."""
    changed = {file for edit in edits for file in edit.replacements}
    defined = [name for name, op in MODEL_OPS.items() if source.code.definition(op.function)]
    ops = [name for name in defined if changed & source.code.files_reached(MODEL_OPS[name].function)]
    return ops or defined


def _same(edits: Sequence[SourceEdit], others: Sequence[SourceEdit]) -> bool:
    return any(edit.replacements == other.replacements for edit in edits for other in others)


def _tried(offer: Offer, case: VariantCase, problem: Problem | None, ms: float) -> RepairCandidate:
    ops = _ops_changed_by(offer.edits, case.source)
    return RepairCandidate(offer.kind, case.variant, offer.edits, ops, problem, offer.share * ms, offer.gauge)


def candidates(results: Results, assignment: Assignment) -> list[RepairCandidate]:
    """Return a run's mechanical repairs: first those of defects, then by their expected saving."""
    defects = defects_of(results, assignment)
    found: list[RepairCandidate] = []
    for case in (VariantCase(results, record) for record in results.manifest.variants):
        if case.repeats_overlays:
            continue
        problems = [*defects.get(case.variant, ()), *_problems_of(case, assignment)]
        repairs = ((offer, problem, problem.ms or 0) for problem in problems if (offer := problem.offer()))
        for offer, problem, ms in (*repairs, *((offer, None, ms) for offer, ms in tunings(case))):
            # Two problems may have one repair, as the loads and the stores of a kernel do.
            is_new = all(
                known.variant != case.variant or not _same(known.edits, offer.edits) for known in found
            )
            if offer.edits and is_new and _keeps_the_rules(offer.kind, case, assignment):
                found.append(_tried(offer, case, problem, ms))
    return sorted(found, key=lambda c: (not (c.problem and c.problem.is_defect), -c.expected_ms))
