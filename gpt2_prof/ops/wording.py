"""What tables and sentences call the parts and their groups."""

from gpt2_prof.ops import PARTS
from gpt2_prof.ops.op import Group


def label(part: str) -> str:
    return PARTS[part].label or part


def short_label(part: str) -> str:
    return label(part).removeprefix("attention ").removesuffix(" matmul")


def noun(part: str) -> str:
    return PARTS[part].noun or label(part)


def group_noun(group: Group) -> str:
    return f"the {group}" if group.endswith("s") else group
