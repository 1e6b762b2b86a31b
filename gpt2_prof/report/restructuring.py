"""What the reader must know of a variant whose gpt2.cuh does not call the six ops one by one."""

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import duration
from gpt2_prof.core.words import at, counted, listed, named, sentences
from gpt2_prof.ops import FUSED, MODEL_OPS, label
from gpt2_prof.ops.fused import RESTRUCTURED
from gpt2_prof.report.blocks import Paragraph
from gpt2_prof.techniques.effects import from_to

MOST_NAMED = 2


def _left_to_logits(results: Results, variant: str) -> str | None:
    record = results.manifest.record(variant)
    functions = [f"`{MODEL_OPS[op].function}`" for op in record.uncallable_ops if op in MODEL_OPS]
    if not functions or record.state("verify") not in ("passed", "failed"):
        return None
    if len(functions) > MOST_NAMED:
        return f"Its model lacks {len(functions)} of the course's ops, so only the logits check that work."
    return (
        f"Its model has no {listed(functions, 'or')} with the course's parameters, so only the logits check "
        "that work."
    )


def _fusions(profile: Profile) -> str | None:
    names = [label(name) for name in profile.parts if name in FUSED and name != RESTRUCTURED]
    if not names:
        return None
    subject = "counts" if len(names) == 1 else "each count"
    return f"By its launches' order and names, {listed(names)} {subject} as one part."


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
    gaps = from_to(before.timeline.idle_ms, profile.timeline.idle_ms)
    return f"{replays} The gaps between launches go {gaps}{at(profile.shape)} (nsys)."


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
    return Paragraph(text) if (text := sentences(*facts)) else None
