"""Which comparisons a verification makes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpt2_prof.core import Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.precision import ANY_NUMBER
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS, attention
from gpt2_prof.ops.hard_scores import LARGE_SCORES, WRONG_MAXIMUM
from gpt2_prof.ops.op import HardInput, Op
from gpt2_prof.runs.checks import Accuracy, Check
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.workloads.forward import COURSE_SHAPE, FORWARD, RAGGED_SHAPE
from gpt2_prof.workloads.generate import GENERATE

# A fused attention or a cache's decode kernel can't be called alone, so large scores reach it through the
# weights. The logits need only be finite, since a model may keep a converted copy of the earlier weights.
THROUGH_WEIGHTS = HardInput(LARGE_SCORES, cause=WRONG_MAXIMUM, limit=ANY_NUMBER.relative)
HARD_INPUTS: dict[str, tuple[HardInput, ...]] = {
    **{name: op.hard_inputs for name, op in MODEL_OPS.items()},
    FORWARD: (THROUGH_WEIGHTS,),
    GENERATE: (replace(THROUGH_WEIGHTS, also_long=True),),
}


@dataclass(frozen=True)
class VerifyCase:
    op: str  # or a workload
    site: str  # or a phase, or a hard input
    shape: Shape
    alignment: int | None

    @property
    def hard(self) -> HardInput | None:
        return next((hard for hard in HARD_INPUTS.get(self.op, ()) if hard.name == self.site), None)

    def result(self, accuracy: Accuracy) -> Check:
        check = Check(**vars(self), **dict(accuracy))
        if self.hard and not (self.hard.possible or check.passed):
            check.warning = f"on this input, which the model does not produce, {check.problem}"
            check.passed, check.symptom, check.problem = True, None, ""
        return check

    def is_due(self, done: Sequence[Check]) -> bool:
        """Whether the case is still to be tried. A hard input is, only if the easier ones have passed."""
        alike = [c for c in done if (c.op, c.shape, c.alignment) == (self.op, self.shape, self.alignment)]
        if any(check.site == self.site for check in alike):
            return False
        if not self.hard:
            return True
        built_on = (attention.OP.name, FORWARD) if self.op in (FORWARD, GENERATE) else ()
        earlier = [check for check in done if check.hard and check.op in (self.op, *built_on)]
        return bool(alike) and all(check.passed for check in (*alike, *earlier))


def generation_cases(settings: Settings) -> list[VerifyCase]:
    """Return generation's cases. The first is short, so that each usual bug gives logits of its own."""
    most = settings.model.max_positions
    usual = [Shape(1, 5, 4), Shape(1, 1, 4), Shape(3, 7, 3), Shape(2, 35, 5), Shape(1, max(1, most - 4), 4)]
    timed = (scenario.shape for scenario in settings.scenarios if scenario.workload == GENERATE)
    shapes = (shape for shape in dict.fromkeys([*usual, *timed]) if shape.length <= most)
    return [VerifyCase(GENERATE, GENERATE, shape, None) for shape in shapes]


def hard_cases(easy: Sequence[VerifyCase]) -> list[VerifyCase]:
    """Return the hard inputs' cases, at the shapes of easy ones, so that only the data differs."""
    usable = (case for case in easy if case.site == case.op and case.alignment in (16, None))
    cases = []
    for op, own in grouped(usable, lambda case: case.op).items():
        longest = max(own, key=lambda case: case.shape.length)
        for hard in HARD_INPUTS.get(op, ()):
            chosen = dict.fromkeys([own[0], longest] if hard.also_long else own[:1])
            cases += [replace(case, site=hard.name) for case in chosen]
    return sorted(cases, key=lambda case: case.op in (FORWARD, GENERATE))


def plan_cases(
    settings: Settings, optional_ops: Sequence[str] = (), generates: bool = False
) -> list[VerifyCase]:
    """Return all cases, op by op and aligned first, so that earlier ones help to explain a crash."""
    model = settings.model
    fitting = [shape for shape in (COURSE_SHAPE, RAGGED_SHAPE) if model.max_positions >= shape.T]
    shapes = list(dict.fromkeys([*fitting, *settings.shapes]))
    # The course's packed layout aligns to 8 bytes with an even number of tokens, and to 4 with an odd one.
    packed = [(shape, 4 if shape.tokens % 2 else 8) for shape in shapes]

    def layouts(op: Op) -> list[tuple[Shape, int]]:
        more = (shape for shape in op.more_shapes if model.max_positions >= shape.T)
        return [(shape, 16) for shape in dict.fromkeys([*shapes, *more])] + packed

    present = [*REQUIRED_OPS, *optional_ops]
    ops = {
        name: op for name, op in MODEL_OPS.items() if name in present and name in (settings.ops or present)
    }
    cases = [
        VerifyCase(name, site, shape, alignment)
        for name, op in ops.items()
        if not op.own_cases
        for shape, alignment in layouts(op)
        for site in op.sites(shape, model)
    ]
    scenarios = [] if settings.ops else settings.model_copy(update={"shapes": shapes}).scenarios
    cases += [
        VerifyCase(scenario.workload, scenario.phase, scenario.shape, None)
        for scenario in scenarios
        if scenario.workload != GENERATE
    ]
    cases += generation_cases(settings) if generates else []
    # An op beside the model comes last, so that its crash costs the model no case. The course's test gives
    # each of its buffers an allocation of its own, which is aligned.
    own = ((name, case) for name, op in ops.items() if op.own_cases for case in op.own_cases(model))
    cases += [VerifyCase(name, site, shape, 16) for name, (site, shape) in own]
    return cases + hard_cases(cases)
