"""Which variant each one is measured against."""

from collections.abc import Sequence
from dataclasses import replace

from gpt2_prof.core import BASELINE, Variant
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.variants import Workspace


def measured_against(
    variants: Sequence[Variant], workspace: Workspace, assignment: Assignment
) -> list[Variant]:
    """The variants with `against` set, and each basis that was absent. The baseline comes first."""
    found: dict[str, Variant] = {}
    pending = list(reversed(variants))
    while pending:
        variant = pending.pop()
        overlays = assignment.overlays_of(variant) if len(variant.overlays) == 1 else []
        basis = workspace.variant(overlays[0].against or BASELINE) if overlays else Variant()
        if variant.name not in found:
            found[variant.name] = replace(variant, against=basis.name) if basis.overlays else variant
            pending += [basis] if basis.overlays else []
    return sorted(found.values(), key=lambda variant: bool(variant.overlays))
