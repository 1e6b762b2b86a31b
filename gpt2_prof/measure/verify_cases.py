"""Which comparisons a verification makes."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2_prof.core import Shape
from gpt2_prof.ops import MODEL_OPS, REQUIRED_OPS
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.runs.records import Accuracy, Check
from gpt2_prof.workloads.forward import COURSE_SHAPE, RAGGED_SHAPE


@dataclass(frozen=True)
class VerifyCase:
    op: str  # or a workload
    site: str  # or a phase
    shape: Shape
    alignment: int | None

    def result(self, accuracy: Accuracy) -> Check:
        return Check(**vars(self), **accuracy.model_dump())


def plan_cases(settings: Settings, optional_ops: Sequence[str] = ()) -> list[VerifyCase]:
    """Op by op, and aligned first. A crash ends an op's cases, and the earlier ones help to explain it."""
    model = settings.model
    fitting = [shape for shape in (COURSE_SHAPE, RAGGED_SHAPE) if model.max_positions >= shape.T]
    shapes = list(dict.fromkeys([*fitting, *settings.shapes]))
    # The course's packed layout aligns to 8 bytes with an even number of tokens, and to 4 with an odd one.
    layouts = [(shape, 16) for shape in shapes] + [(shape, 4 if shape.tokens % 2 else 8) for shape in shapes]
    cases = [
        VerifyCase(name, site, shape, alignment)
        for name, op in MODEL_OPS.items()
        if name in (settings.ops or [*REQUIRED_OPS, *optional_ops])
        for shape, alignment in layouts
        for site in (op.products(shape, model) if op.products else [name])
    ]
    scenarios = [] if settings.ops else settings.model_copy(update={"shapes": shapes}).scenarios
    return cases + [VerifyCase(one.workload, one.phase, one.shape, None) for one in scenarios]
