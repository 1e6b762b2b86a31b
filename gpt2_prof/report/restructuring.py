"""What the reader must know of a variant whose gpt2.cuh does not call the six ops one by one."""

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, counted, listed, named, sentences
from gpt2_prof.ops import FUSED, MODEL_OPS, label
from gpt2_prof.ops.fused import RESTRUCTURED
from gpt2_prof.report.blocks import Paragraph


def _left_to_logits(results: Results, variant: str) -> str | None:
    record = results.manifest.record(variant)
    functions = [f"`{MODEL_OPS[op].function}`" for op in record.uncallable_ops if op in MODEL_OPS]
    if not functions or record.state("verify") not in ("passed", "failed"):
        return None
    they, work = ("it was", "its") if len(functions) == 1 else ("they were", "their")
    return (
        f"Its model has no {listed(functions, 'or')} with the course's parameters, so {they} not verified "
        f"alone; only the logits check {work} work."
    )


def _fusions(profile: Profile) -> str | None:
    names = [label(name) for name in profile.parts if name in FUSED and name != RESTRUCTURED]
    if not names:
        return None
    subject = "counts" if len(names) == 1 else "each count"
    return (
        f"Here {listed(names)} {subject} as one part. Which steps a launch performs is inferred from its "
        "place in GPT-2's order and from its name."
    )


def _undivided(profile: Profile, before: Profile | None) -> str | None:
    if not (part := profile.parts.get(RESTRUCTURED)):
        return None
    steps, old = listed(map(label, part.steps)), before.counterpart(part) if before else None
    return sentences(
        f"Launches that take {duration(part.ms)}{at(profile.shape)} can't be divided among the ops, so they "
        "have no floor.",
        bool(steps) and f"They must do all that is left of {steps}.",
        f"That takes {duration(old.ms)} in {named(old.variant)}." if old else None,
    )


def _graph(profile: Profile, before: Profile | None) -> str | None:
    if not (profile.timeline and (graphs := profile.timeline.graph_launches)):
        return None
    replays = f"A pass replays {'a CUDA graph' if graphs == 1 else counted(graphs, 'CUDA graph')}."
    if not (before and before.timeline):
        return replays
    return (
        f"{replays} Under nsys, the gaps between its launches add up to {duration(profile.timeline.idle_ms)}"
        f"{at(profile.shape)}, against {duration(before.timeline.idle_ms)} in {named(before.variant)}."
    )


def _overlap(profile: Profile) -> str | None:
    if profile.busy_ms == profile.ms:
        return None
    return (
        f"Some launches run side by side, so their {duration(profile.ms)}{at(profile.shape)} keep the GPU "
        f"busy for only {duration(profile.busy_ms)}."
    )


def restructuring_paragraph(results: Results, variant: str) -> Paragraph | None:
    facts = [_left_to_logits(results, variant)]
    for profile in (last for last in results.main_profiles(variant)[-1:] if last.right):
        pair = results.compare(variant, profile.shape, results.variant(variant).against).profiles
        before = pair[0] if pair and pair[0].variant != variant and pair[0].right else None
        facts += [_fusions(profile), _undivided(profile, before), _graph(profile, before), _overlap(profile)]
    return Paragraph(text, lead="How its pass is built.") if (text := sentences(*facts)) else None
