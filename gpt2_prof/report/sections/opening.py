"""What a general reader needs first: what the pass is, what the team changed, and on which GPU."""

from gpt2_prof.analysis.changes import changes_of
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import fuses_ops
from gpt2_prof.core import BASELINE, MODEL
from gpt2_prof.core.units import number, percent
from gpt2_prof.core.words import listed, sentences
from gpt2_prof.core.work import DATA_SHEETS
from gpt2_prof.ops import OP_OF_PART, PARTS, replaced_by
from gpt2_prof.report.blocks import Block, Paragraph
from gpt2_prof.report.charts.pass_map import ATTENTION, STEPS, pass_chart
from gpt2_prof.report.sections.narrator import Narrator

COURSE_GPU, COURSE_SMS = "NVIDIA A40", 84
NOTABLY = 1.2  # times more or less, from which a difference between two GPUs is named


def _changed_steps(results: Results, variant: str) -> set[str]:
    """Return the steps whose header a variant changes, and those that its profile shows it to fuse."""
    changed = results.manifest.record(variant).changed
    plain = {name: op for name, op in OP_OF_PART.items() if not replaced_by(name)}
    parts = {name for name, op in plain.items() if (PARTS[name].header or op.header) in changed}
    traced = {name for profile in results.main_profiles(variant) for name in profile.parts}
    touched = {name for change in changes_of(results, variant) for name in change.touched} & traced
    # The headers don't tell for an import, or for a model of its own that fuses ops.
    by_trace = not changed or (MODEL in changed and fuses_ops(results, variant))
    parts |= {name for name in touched if replaced_by(name) or by_trace}
    steps = {step for part in parts for step in replaced_by(part) or (part,)}
    # Where attention is fused on either side, its header decides the softmax too.
    whole = (
        p for name in (variant, BASELINE) if name in results.variants for p in results.main_profiles(name)
    )
    fuses = any("attention" in profile.parts for profile in whole) and not steps.isdisjoint(
        {"attention", *ATTENTION}
    )
    return (steps | set(ATTENTION) if fuses else steps) & set(STEPS)


def introduction(narrator: Narrator) -> list[Block]:
    results, model = narrator.results, narrator.results.manifest.settings.model
    changed = {name: steps for name in results.single_overlays if (steps := _changed_steps(results, name))}
    text = sentences(
        "GPT-2 predicts the next token of a text. Its forward pass takes B sequences of T tokens, "
        f"written B×T, and scores {model.vocab:,} candidates for each @{{pass}}. Most of its arithmetic is "
        "in matrix multiplications (matmuls), and in attention, which lets each token draw on the earlier "
        "ones.",
        bool(results.single_overlays)
        and BASELINE in results.variants
        and "Each folder changes some of the GPU code of one version, the baseline.",
    )
    caption = sentences(
        "The pass: matmuls are dark, attention is sand, LN is layernorm and + an addition.",
        bool(changed) and "Bars mark where a folder's code differs.",
    )
    return [Paragraph(text), pass_chart(changed, model.layers, narrator.palette, caption)]


def on_the_course_gpu(results: Results) -> Paragraph | None:
    """Say how the course's GPU differs from the run's, by their data sheets where both are known."""
    here, there = DATA_SHEETS.get(results.gpu_name or "") or results.ceilings, DATA_SHEETS[COURSE_GPU]
    if not results.gpu_name or results.gpu_name == COURSE_GPU:
        return None
    told, sms = ["Nothing ran on the course's GPU."], results.sm_count
    if here:
        told.append(
            f"By its data sheet it has {percent(there.fp32 / here.fp32)} of this GPU's FP32 rate and "
            f"{percent(there.dram / here.dram)} of its memory bandwidth."
        )
    effects = []
    if here and here.tf32 and there.tf32:
        lead_here, lead_there = here.tf32 / here.fp32, there.tf32 / there.fp32
        if max(lead_here / lead_there, lead_there / lead_here) > NOTABLY:
            effects.append(
                f"tensor cores can gain {'less' if lead_there < lead_here else 'more'} (their TF32 peak is "
                f"{number(lead_there, 2)}× FP32's)"
            )
    if sms and max(sms / COURSE_SMS, COURSE_SMS / sms) > NOTABLY:
        effects.append(
            f"small grids leave {'fewer' if sms > COURSE_SMS else 'more'} SMs empty (it has {COURSE_SMS}, "
            f"not {sms})"
        )
    return Paragraph(sentences(*told, bool(effects) and f"There, {listed(effects)}."), "On the A40.")
