"""Chooses the kernels that a variant's design is about, each with what it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpt2_prof.analysis.changes import Change
from gpt2_prof.analysis.design import EXAMPLE_SHAPE, KernelDesign, design_at, design_of
from gpt2_prof.analysis.design_addresses import CheckedAccess, checked_accesses
from gpt2_prof.analysis.design_calls import SizedCall, code_for
from gpt2_prof.analysis.design_facts import KernelRole
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import Shape
from gpt2_prof.ops import GROUPS, MATMULS, local_attention
from gpt2_prof.ops.op import Group
from gpt2_prof.workloads.generate import DECODE

PRODUCT_KINDS = (MATMULS, ("qk",), ("pv",))
ROW_KINDS = (("softmax",), ("layernorm",))
KINDS = (*PRODUCT_KINDS, GROUPS[Group.ATTENTION], *ROW_KINDS)
KINDS_BY_TECHNIQUE = {
    **dict.fromkeys(("tiling", "tensor-cores", "cublas", "split-k"), PRODUCT_KINDS),
    "reduction": ROW_KINDS,
    "flash-attention": (GROUPS[Group.ATTENTION],),
}


@dataclass(frozen=True)
class DesignSubject:
    design: KernelDesign
    part: PartProfile | None = None  # None where only the source was read
    before: "DesignSubject | None" = None

    @property
    def name(self) -> str:
        return self.part.name if self.part else ""

    @cached_property
    def accesses(self) -> list[CheckedAccess]:
        counters = self.part.counters if self.part else None
        return checked_accesses(self.design, counters)

    @property
    def keeps_layout(self) -> bool:
        """Whether its threads share the work as they did before."""

        def layout(design: KernelDesign) -> object:
            sizes = design.output and (design.output.size, design.output.of_thread)
            tensor = design.fragment and design.fragment[:3]
            return (
                design.threads,
                sizes,
                design.step and design.step.depth,
                tensor,
                list(design.combining),
                design.splits,
            )

        return bool(self.before and self.design.output and layout(self.design) == layout(self.before.design))


def techniques_of(results: Results, variant: str) -> set[str]:
    """Return the names of the rules that judged it, among which is its technique's."""
    return {rule.technique or rule.rule for rule in results.rules.get(variant, ())}


def _earlier(results: Results, part: PartProfile, before: Profile) -> PartProfile | None:
    """A basis with fused attention has no softmax, so another variant's stands in."""
    if part.name in before.parts or part.name != "softmax":
        return before.parts.get(part.name)
    others = (
        old
        for profile in results.profiles_beside(part.variant, part.shape)
        for old in profile.among([part.name])
    )
    right = (old for old in others if old.counters and not old.wrong)
    unlike = (old for old in right if old.signature != part.signature)
    return min(unlike, key=lambda old: (old.variant not in results.sound, old.ms), default=None)


def subject_of(
    results: Results, part: PartProfile | None, before: Profile | None = None
) -> DesignSubject | None:
    if not (part and (design := design_of(results, part))):
        return None
    return DesignSubject(
        design, part, subject_of(results, _earlier(results, part, before)) if before else None
    )


def _typical(profile: Profile, names: Sequence[str]) -> PartProfile | None:
    """The logits have no bias, so another matmul shows more."""
    return profile.costliest(name for name in names if name != "logits") or profile.costliest(names)


def last_change(changes: Sequence[Change]) -> Change | None:
    """The baseline's changes are from itself."""
    return changes[-1] if changes and changes[-1].before is not changes[-1].after else None


def described_profile(results: Results, variant: str, changes: Sequence[Change]) -> Profile | None:
    """Return the pass at the largest shape that has a comparison, or else a profile."""
    profiles = (
        [change.after for change in changes] or results.main_profiles(variant) or results.profiles_of(variant)
    )
    return profiles[-1] if profiles else None


def pass_subjects(results: Results, variant: str, changes: Sequence[Change]) -> list[DesignSubject]:
    """Return one part of each kind that its technique is for, or that it changed. The baseline has all."""
    change, techniques = last_change(changes), techniques_of(results, variant)
    if not (profile := described_profile(results, variant, changes)):
        return []
    kinds = next((own for technique, own in KINDS_BY_TECHNIQUE.items() if technique in techniques), ())
    if not any(profile.among(names) for names in kinds):
        changed = change and (change.touched or [new.name for _, new in change.edited_pairs])
        kinds = tuple(
            tuple(name for name in names if not change or name in (changed or ())) for names in KINDS
        )
        kinds = tuple(sorted(kinds, key=lambda names: -(change.before if change else profile).ms_of(names)))
    found = (
        subject_of(results, _typical(profile, names), change.before if change else None) for names in kinds
    )
    return [subject for subject in found if subject]


def _from_source(call: SizedCall) -> list[DesignSubject]:
    designs = (design_at(call, launch) for launch in call.launches)
    return [DesignSubject(design) for design in designs if design and design.role is not KernelRole.OTHER]


def decode_step(results: Results, variant: str) -> SizedCall:
    """Return the call of attention in the variant's longest decode step."""
    profiles = results.generation[DECODE].main_profiles(variant) if DECODE in results.generation else []
    shape = (profiles and profiles[-1].shape) or EXAMPLE_SHAPE
    code, model = code_for(results.sources[variant].code), results.manifest.settings.model
    return SizedCall(code, "attention", Shape(shape.B, 1), model, position=shape.T)


def decode_subjects(results: Results, variant: str) -> list[DesignSubject]:
    profiles = results.generation[DECODE].main_profiles(variant) if DECODE in results.generation else []
    subject = subject_of(results, profiles[-1].parts.get("attention")) if profiles else None
    return [subject] if subject else _from_source(decode_step(results, variant))


def window_subjects(results: Results, variant: str) -> list[DesignSubject]:
    """Return each of the window's kernels, or the costliest one that was profiled."""
    profiles = results.window.profiles_of(variant) if results.window else []
    part = max(
        (p for profile in profiles for p in profile.among([local_attention.NAME])),
        key=lambda p: p.ms,
        default=None,
    )
    shape = (part and part.shape) or EXAMPLE_SHAPE
    code = code_for(results.sources[variant].code, local_attention.NAME)
    call = SizedCall(code, local_attention.NAME, shape, results.manifest.settings.model)
    written, measured = _from_source(call), subject_of(results, part)
    if not measured:
        return written
    same = measured.design.kernel, measured.design.threads
    return [replace(s, part=part) if (s.design.kernel, s.design.threads) == same else s for s in written] or [
        measured
    ]


def subjects_of(results: Results, variant: str, changes: Sequence[Change]) -> list[DesignSubject]:
    """Return what to describe, the most important first. A stack has no design of its own."""
    if variant not in results.sources or len(results.variant(variant).overlays) > 1:
        return []
    if is_cache(results, variant):
        return decode_subjects(results, variant)
    return (
        window_subjects(results, variant)
        if results.same_pass(variant)
        else pass_subjects(results, variant, changes)
    )


def is_cache(results: Results, variant: str) -> bool:
    """Whether the KV cache is what the variant is for."""
    return "kv-cache" in techniques_of(results, variant) or (
        results.adds_cache(variant) and results.leaves_pass_alone(variant)
    )
