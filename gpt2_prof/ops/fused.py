"""GPT-2's fixed order, and the parts that stand for a team's own fusions of neighbouring steps in it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gpt2_prof.core import ModelConfig, Shape, Work
from gpt2_prof.ops.op import Group, Part

LAYER = (
    *("layernorm", "qkv", "attention", "attproj", "residual"),
    *("layernorm", "fc", "gelu", "fcproj", "residual"),
)
MOST_STEPS = 5  # in a fused part with a name of its own: half a layer
RESTRUCTURED = "restructured"  # whatever covers more, or can't be divided among the steps
WIDTHS = {"qkv": 3, "fc": 4, "gelu": 4}  # of a step's output, in channels; the others' is 1
READ_LATER = ("encoder", "residual")  # so their output is written even if the next step is fused with them


def order(layers: int) -> tuple[str, ...]:
    return ("encoder", *LAYER * layers, "layernorm", "logits")


def fused_work(steps: Sequence[str], work_of: Callable[[str], Work | None]) -> Work | None:
    """The steps' work, less the writing and reading of what each hands to the next."""
    works, add = [work for step in steps if (work := work_of(step))], work_of("residual")
    if len(works) < len(steps) or not add:
        return None
    activation = add.bytes / 3
    saved = sum(WIDTHS.get(step, 1) * activation * (1 if step in READ_LATER else 2) for step in steps[:-1])
    return Work(sum(work.flops for work in works), sum(work.bytes for work in works) - saved)


def _part(steps: Sequence[str], plain: Mapping[str, Part]) -> Part:
    def work(shape: Shape, model: ModelConfig) -> Work | None:
        return fused_work(steps, lambda step: plain[step].work(shape, model))

    groups = {plain[step].group for step in steps}
    group = next(g for g in (Group.ATTENTION, Group.MATMULS, Group.LAYERNORM) if g in groups)
    label = " + ".join("GELU" if step == "gelu" else step for step in steps)
    return Part(
        "+".join(steps),
        group,
        work,
        calls=partial(_occurrences, tuple(steps)),
        is_product=any(plain[step].is_product for step in steps),
        label=label,
        noun=f"the fused {label}",
        header="gpt2.cuh",
    )


def _occurrences(steps: tuple[str, ...], model: ModelConfig) -> int:
    whole = order(model.layers)
    return sum(whole[at : at + len(steps)] == steps for at in range(len(whole)))


def fused_parts(plain: Mapping[str, Part]) -> dict[str, Part]:
    """Return a part for each sequence of neighbouring steps, named like fc+gelu."""
    whole = order(2)
    runs = (whole[at : at + n] for n in range(2, MOST_STEPS + 1) for at in range(len(whole) - n + 1))
    parts = [_part(steps, plain) for steps in dict.fromkeys(runs)]
    rest = Part(
        RESTRUCTURED, Group.OTHER, label="restructured code", noun="the restructured code", header="gpt2.cuh"
    )
    return {part.name: part for part in (*parts, rest)}
