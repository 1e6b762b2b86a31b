"""The usual cases of a verification, on the run's weights. scan.py has those that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpt2_prof.core import Shape
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS
from gpt2_prof.ops.op import HardInput, Op
from gpt2_prof.runs.checks import Accuracy, Check
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.workloads.forward import COURSE_SHAPE, FORWARD, RAGGED_SHAPE
from gpt2_prof.workloads.generate import GENERATE
from gpt2_prof.workloads.hard_weights import HARD_WEIGHTS

# The sites of a scan, beside an op's own.
WITH_CACHE = "with the KV cache"
SMALL_MODEL = "a model of two blocks"
WHOLE_VOCABULARY = "a model of two blocks and all tokens"
# A control repeats a case that has passed, in a way that a scan relies on but right code need not allow: on
# the run's weights cut to two blocks, or with the cache driven through attention_forward alone. If it fails,
# that is no fault, and the scan takes a slower way.
CUT_MODEL = HardInput("a model cut to two blocks", limit=5e-2, possible=False)
CACHE_ALONE = HardInput("the KV cache alone", limit=5e-2, possible=False)
CONTROLS = {control.name: control for control in (CUT_MODEL, CACHE_ALONE)}
HARD_INPUTS: dict[str, Sequence[HardInput]] = {
    **{name: op.hard_inputs for name, op in MODEL_OPS.items()},
    **{name: [hard.input for hard in HARD_WEIGHTS.values()] for name in (FORWARD, GENERATE)},
}


@dataclass(frozen=True)
class VerifyCase:
    op: str  # or a workload
    site: str  # or a phase, a small model, or a hard input
    shape: Shape
    alignment: int | None
    scanned: bool = False  # it is one of a scan's, whose data is made up
    seed: int = 0
    full_size: bool = False  # hard weights for a model as large as the run's

    @property
    def hard(self) -> HardInput | None:
        own = (hard for hard in HARD_INPUTS.get(self.op, ()) if hard.name == self.site)
        return next(own, CONTROLS.get(self.site))

    def result(self, accuracy: Accuracy, kernels: Sequence[str] = ()) -> Check:
        check = Check(**vars(self), **dict(accuracy), kernels=list(kernels))
        if self.hard and not (self.hard.possible or check.passed):
            check.warning = f"on this input, which the model does not produce, {check.problem}"
            check.passed, check.symptom, check.problem = True, None, ""
        return check

    def is_due(self, done: Sequence[Check]) -> bool:
        """Whether the case is still to be tried. A hard input is, only if the easier ones have passed."""
        alike = [c for c in done if (c.op, c.shape, c.alignment) == (self.op, self.shape, self.alignment)]
        if any(check.site == self.site for check in alike):
            return False
        earlier = [check for check in done if check.hard and check.op == self.op]
        return not self.hard or (bool(alike) and all(check.passed for check in (*alike, *earlier)))


def packed_alignment(shape: Shape) -> int:
    """The course's layout aligns to 8 bytes with an even number of tokens, and to 4 with an odd one."""
    return 4 if shape.tokens % 2 else 8


def generation_cases(settings: Settings) -> list[VerifyCase]:
    """Return generation's cases. The first is short, so that each usual bug gives logits of its own."""
    most = settings.model.max_positions
    usual = [Shape(1, 5, 4), Shape(1, 1, 4), Shape(3, 7, 3), Shape(2, 35, 5), Shape(1, max(1, most - 4), 4)]
    timed = (scenario.shape for scenario in settings.scenarios if scenario.workload == GENERATE)
    shapes = (shape for shape in dict.fromkeys([*usual, *timed]) if shape.length <= most)
    return [VerifyCase(GENERATE, GENERATE, shape, None) for shape in shapes]


def hard_cases(easy: Sequence[VerifyCase]) -> list[VerifyCase]:
    """Return the ops' hard inputs, at the shapes of easy cases, so that only the data differs."""
    cases = []
    for name, op in MODEL_OPS.items():
        for hard in op.hard_inputs:
            site = hard.product or name
            if own := [case for case in easy if (case.op, case.site, case.alignment) == (name, site, 16)]:
                longest = max(own, key=lambda case: case.shape.length)
                chosen = dict.fromkeys([own[0], longest] if hard.also_long else own[:1])
                cases += [replace(case, site=hard.name) for case in chosen]
    return cases


def plan_cases(
    settings: Settings, optional_ops: Sequence[str] = (), generates: bool = False
) -> list[VerifyCase]:
    """Return the cases, op by op and aligned first, so that earlier ones help to explain a crash."""
    model = settings.model
    fitting = [shape for shape in (COURSE_SHAPE, RAGGED_SHAPE) if model.max_positions >= shape.T]
    shapes = list(dict.fromkeys([*fitting, *settings.shapes]))
    packed = [(shape, packed_alignment(shape)) for shape in shapes]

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
