"""Which comparisons a verification makes."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.core import Shape
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.runs.records import Accuracy, Check
from gpt2_prof.workloads.forward import COURSE_SHAPE, RAGGED_SHAPE
from gpt2_prof.workloads.generate import GENERATE


@dataclass(frozen=True)
class VerifyCase:
    op: str  # or a workload
    site: str  # or a phase
    shape: Shape
    alignment: int | None

    def result(self, accuracy: Accuracy) -> Check:
        return Check(**vars(self), **accuracy.model_dump())


def generation_cases(settings: Settings) -> list[VerifyCase]:
    """A short context comes first, where each of the usual bugs gives logits of its own."""
    most = settings.model.max_positions
    usual = [Shape(1, 5, 4), Shape(1, 1, 4), Shape(3, 7, 3), Shape(2, 35, 5), Shape(1, max(1, most - 4), 4)]
    timed = (one.shape for one in settings.scenarios if one.workload == GENERATE)
    shapes = (shape for shape in dict.fromkeys([*usual, *timed]) if shape.length <= most)
    return [VerifyCase(GENERATE, GENERATE, shape, None) for shape in shapes]


def plan_cases(
    settings: Settings, optional_ops: Sequence[str] = (), generates: bool = False
) -> list[VerifyCase]:
    """Op by op, and aligned first. A crash ends an op's cases, and the earlier ones help to explain it."""
    model = settings.model
    fitting = [shape for shape in (COURSE_SHAPE, RAGGED_SHAPE) if model.max_positions >= shape.T]
    shapes = list(dict.fromkeys([*fitting, *settings.shapes]))
    # The course's packed layout aligns to 8 bytes with an even number of tokens, and to 4 with an odd one.
    layouts = [(shape, 16) for shape in shapes] + [(shape, 4 if shape.tokens % 2 else 8) for shape in shapes]
    present = [*REQUIRED_OPS, *optional_ops]
    ops = {
        name: op for name, op in MODEL_OPS.items() if name in present and name in (settings.ops or present)
    }
    cases = [
        VerifyCase(name, site, shape, alignment)
        for name, op in ops.items()
        if not op.own_cases
        for shape, alignment in layouts
        for site in (op.products(shape, model) if op.products else [name])
    ]
    scenarios = [] if settings.ops else settings.model_copy(update={"shapes": shapes}).scenarios
    cases += [
        VerifyCase(one.workload, one.phase, one.shape, None) for one in scenarios if one.workload != GENERATE
    ]
    cases += generation_cases(settings) * generates
    # An op beside the model comes last, so that its crash costs the model no case. The course's test gives
    # each of its buffers an allocation of its own, which is aligned.
    own = ((name, case) for name, op in ops.items() if op.own_cases for case in op.own_cases(model))
    return cases + [VerifyCase(name, site, shape, 16) for name, (site, shape) in own]
