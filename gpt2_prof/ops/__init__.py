"""One file for each op. docs/development.md shows how to add one.

The analysis reads these files too, so they import torch only inside the functions that need it.
"""

from importlib import import_module

from gpt2_prof.ops.fused import fused_parts
from gpt2_prof.ops.op import Group, Op, Part

# Tables list the ops in this order.
MODULES = (
    *("matmul", "attention", "softmax", "layernorm", "gelu", "residual", "encoder"),
    *("local_attention", "decode_attention", "matmul_int4", "matmul_shared_output", "matmul_gather"),
)
OPS: dict[str, Op] = {op.name: op for op in (import_module(f"{__name__}.{name}").OP for name in MODULES)}
# An op without parameters is no function of the team's, and serves `bench` alone.
MODEL_OPS = {name: op for name, op in OPS.items() if op.shim == "model" and op.parameters}
REQUIRED_OPS = {name: op for name, op in MODEL_OPS.items() if not op.optional}
STANDALONE_OPS = {name: op for name, op in MODEL_OPS.items() if op.own_cases}  # no pass needs to call them
HARD_SITES = {hard.name for op in OPS.values() for hard in op.hard_inputs}

OTHER = "other"  # what runs outside any op
OP_OF_PART = {part.name: op for op in OPS.values() for part in op.parts}
PARTS = {part.name: part for op in OPS.values() for part in op.parts}
FUSED = fused_parts(PARTS)  # a team's own fusions, which belong to no op
PARTS |= FUSED | {
    OTHER: Part(
        OTHER, Group.OTHER, calls=lambda _: 1, label="other work", noun="the work outside any known op"
    )
}
GROUPS = {group: tuple(name for name, part in PARTS.items() if part.group is group) for group in Group}
MATMULS = GROUPS[Group.MATMULS]
PRODUCTS = tuple(name for name, part in PARTS.items() if part.is_product)


def group_of(part: str) -> Group:
    return PARTS[part].group


def replaced_by(part: str) -> tuple[str, ...]:
    """The parts whose work this one does, if it is fused."""
    if part in FUSED and "+" in part:
        return tuple(part.split("+"))
    return OP_OF_PART[part].replaces if part in OP_OF_PART else ()


def label(part: str) -> str:
    return PARTS[part].label or part


def short_label(part: str) -> str:
    return PARTS[part].short_label or label(part)


def noun(part: str) -> str:
    return PARTS[part].noun or label(part)


def group_noun(group: Group) -> str:
    return f"the {group}" if group.endswith("s") else group
