"""A rule of the assignment that a variant breaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpt2_prof.core.words import listed
from gpt2_prof.diagnoses.lines import Spot, in_brackets
from gpt2_prof.diagnoses.problem import TopicKey, Urgency, VariantCase, VariantProblem
from gpt2_prof.ops import MODEL_OPS
from gpt2_prof.runs.rule_results import RuleResult
from gpt2_prof.source.call_kinds import MATRIX_CALL
from gpt2_prof.workspace.assignment import Assignment

# By rule: the statement, with a gap for the lines, and the repair.
RULES = {
    "changes": (
        "It changes nothing: the model runs the baseline's code.",
        "Call the new kernels from the op.",
    ),
    "no-cublas": ("It calls cuBLAS{}, which the assignment bars here.", "Use a kernel of your own."),
}
TOO_FEW_KERNELS = (
    "It applies its technique to too few kernels.",
    "Apply it to every kernel that it can serve.",
)


@dataclass(frozen=True)
class BrokenRule(VariantProblem):
    result: RuleResult
    precision: str  # that the assignment asks of the variant

    urgency = Urgency.RULE

    @classmethod
    def detect(cls, case: VariantCase, assignment: Assignment) -> Iterator[Self]:
        """A stack that the run chose answers to no rule."""
        overlays = assignment.overlays_of(case.record.variant)
        precision = next((overlay.precision.upper() for overlay in overlays if overlay.precision), "")
        results = () if case.record.automatic else case.results.rules[case.variant]
        return (cls(case, result, precision) for result in results if result.level == "failure")

    def locate(self) -> list[Spot]:
        code = self.case.source.code
        if self.result.rule == "no-cublas":
            calls = (call for op in MODEL_OPS.values() for call in code.calls(op.function))
            return list(dict.fromkeys(Spot(call.place) for call in calls if MATRIX_CALL.match(call.name)))
        kernels = self.result.kernels if self.result.rule == "precision" else ()
        firsts = (next(iter(code.short_fragments(kernel)), code.definition(kernel)) for kernel in kernels)
        return [Spot(place) for place in firsts if place]

    @property
    def topic(self) -> TopicKey:
        return self.result.message, tuple(self.places) or self.variant

    @property
    def headline(self) -> str:
        lines = in_brackets(self.spots, self.case.source)
        if self.result.rule == "precision":
            used = listed(self.result.formats) or "another format"
            return f"It multiplies in {used}{lines}, where the assignment asks for {self.precision}."
        return RULES.get(self.result.rule, TOO_FEW_KERNELS)[0].format(lines)

    @property
    def repair(self) -> str:
        if self.result.rule != "precision":
            return RULES.get(self.result.rule, TOO_FEW_KERNELS)[1]
        if self.precision != "TF32":
            return "Use plain floats, and no tensor cores."
        return (
            "Use 16×16×8 fragments of `wmma::precision::tf32`, load them from floats in an aligned tile, and "
            "round their elements with `wmma::__float_to_tf32`."
        )

    @property
    def checker_output(self) -> str:
        return f"check: {self.result.message}."
