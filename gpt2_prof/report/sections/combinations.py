"""The final report's section on how the optimizations help or hinder each other."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from gpt2_prof.analysis.generation import HOST_BOUND, GenerationResults, idle_share
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import (
    IDLE_NOISE,
    StackStep,
    fuses_ops,
    main_path,
    parts_in,
    rivals,
    stacks_of,
    step_to,
)
from gpt2_prof.core import BASELINE, MODEL, Shape, Speedup
from gpt2_prof.core.units import duration, number, percent, times
from gpt2_prof.core.words import at, brief, capital, faster_or_slower, listed, named, pretty_shape, sentences
from gpt2_prof.ops import OP_OF_PART, PARTS, group_noun, group_of
from gpt2_prof.report.blocks import (
    NOTES_GO_HERE,
    Block,
    Bullets,
    Content,
    Heading,
    Paragraph,
    Table,
    present,
)
from gpt2_prof.report.charts.path import path_chart
from gpt2_prof.report.charts.times import shares_chart
from gpt2_prof.report.sections.failures import defect_blocks
from gpt2_prof.report.sections.generation import where_it_waits
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.summary import SpeedupCell
from gpt2_prof.workloads.generate import DECODE

MOST_STEPS = 6  # that get a paragraph; the table has them all
SAME_SAVING = 1.2  # two savings within this factor count as equal


def _file(name: str) -> str:
    return f"`{PurePosixPath(name).name}`"


def _where(parts: Sequence[str], profiles: Sequence[Profile]) -> str:
    """Name the groups of kernels that these parts are. Attention is one, however a variant divides it."""
    if len(parts) == len(PARTS):
        return "all kernels"
    whole = "qk" in parts
    names = (name for name in parts if any(name in profile.parts for profile in profiles))
    nouns = (
        "attention" if whole and OP_OF_PART[name].name == "attention" else group_noun(group_of(name))
        for name in names
    )
    return listed(dict.fromkeys(nouns))


def _gain(speedup: Speedup) -> str:
    return "no measurable change" if speedup.verdict == "too close to call" else faster_or_slower(speedup)


def _timed_gains(narrator: Narrator, step: StackStep) -> str:
    results, told = narrator.results, []
    for shape in reversed(results.main_shapes):
        if speedup := results.speedup(step.after, shape, step.before):
            alone = results.speedup(step.alone, shape) if step.alone else None
            bracket = f" (alone: {_gain(alone)})" if alone else ""
            told.append(f"{_gain(speedup)}{at(shape)}{bracket}")
    return f"{capital(listed(told))}."


def _hidden(step: StackStep) -> list[str]:
    was, now = (step.results.manifest.record(name).stack.left_out for name in (step.before, step.after))
    left_out = listed(f"`{file}`" for file in now if file not in was)
    return [
        *(
            f"{upper}'s {_file(file)} replaces {lower}'s, so what {lower} does there is gone."
            for file, lower, upper in step.newly_hidden
        ),
        *(f"The stack {idle.problem}." for idle in step.newly_idle),
        left_out and f"Each op is from the overlay that is for it, so the stack does without {left_out}.",
    ]


def _interaction(narrator: Narrator, step: StackStep, shape: Shape | None) -> str | None:
    """Say whether the step saves as much time here as it does alone."""
    pair, saving, alone = step.profiles(shape), step.saving(shape), step.saving(shape, alone=True)
    if not (pair and saving and saving.before_ms and saving.after_ms):
        return None
    text = (
        f"The GPU time of {_where(step.parts, pair)}{at(shape)} goes from {duration(saving.before_ms)} to "
        f"{duration(saving.after_ms)}"
    )
    if not (alone and (plain := step.profiles(shape, alone=True))):
        return f"{text}."
    if not alone.is_clear:
        also = "" if saving.is_clear else " either"
        little = "" if saving.is_clear else ", which is within the traces' noise"
        return f"{text}{little}. On the baseline the traces show no clear change{also}."
    text += f", and on the baseline from {duration(alone.before_ms)} to {duration(alone.after_ms)}."
    if not saving.is_clear:
        return f"{text} So its {'gain' if alone.ms > 0 else 'loss'} on the baseline does not carry over."
    if saving.ms < 0:
        return f"{text} So it hinders this stack: it replaces faster code."
    if alone.ms > SAME_SAVING * saving.ms:
        overlap = saving.before_ms < alone.before_ms / 1.05
        why = f"{step.before} had already won part of that time" if overlap else "it saves less time here"
        return f"{text} The kernels' gains {'overlap' if overlap else 'do not add up'}: {why}."
    if saving.ms > SAME_SAVING * alone.ms:
        return f"{text} It saves more time on these kernels than on the baseline's."
    share, share_alone = saving.before_ms / pair[0].ms, alone.before_ms / plain[0].ms
    amdahl = (
        ", and by Amdahl's law the same saving is a larger speedup" if narrator.first_time("adds up") else ""
    )
    if share < 1.2 * share_alone:
        return f"{text} The savings add up."
    return (
        f"{text} The savings add up, but that work was {percent(share_alone)} of the baseline's GPU time and "
        f"is {percent(share)} of {step.before}'s{amdahl}."
    )


def _host(step: StackStep, shape: Shape | None) -> str | None:
    """Say how the step changes the GPU's idle time, if that is beyond the noise."""
    pair = step.profiles(shape)
    if not pair or abs(pair[1].idle_ms - pair[0].idle_ms) < IDLE_NOISE * pair[0].pass_ms:
        return None
    was, now = (duration(profile.idle_ms) for profile in pair)
    before, after = ({work.call: work.count for work in profile.host_work} for profile in pair)
    calls = listed(
        f"{after.get(call, 0):,} `{call}` calls in place of {before.get(call, 0):,}"
        for call in before | after
        if before.get(call) != after.get(call)
    )
    return sentences(
        f"The GPU's idle time between launches{at(shape)} goes from {was} to {now}"
        f"{calls and f', with {calls}'}.",
        step.gains_by_idling_less(shape) and "That is most of this step's gain.",
    )


def _cache(results: Results, step: StackStep) -> str | None:
    """Say what the cache gains on fast and on plain kernels, and what those gain with it and without."""
    generation = GenerationResults(results).of_run(step.after)
    names = (BASELINE, step.alone or "", step.before, step.after)
    rates = [generation.headline_rate(name) if name in generation.timed else None for name in names]
    base, alone, before, after = (rate.tokens_per_s if rate else 0 for rate in rates)
    if not after:
        return None
    about = "about " if any(rate and rate.estimated for rate in rates) else ""
    case = at(generation.sequences[0]) if generation.sequences else " over the competition's cases"
    estimate = "an estimated " if rates[-1] and rates[-1].estimated else ""
    told = [f"Generating{case}, the stack makes {estimate}{number(after)} tokens/s."]
    gains = [
        f"{times(new / old)} on {named(name)}"
        for name, old, new in ((BASELINE, base, alone), (step.before, before, after))
        if old and new
    ]
    padded = any(generation.pads_to_final_length(name) for name in (BASELINE, step.before))
    against = ", against recomputing the final length at every step" if padded else ""
    told.append(f"The cache's speedup is {about}{listed(gains)}{against}." if gains else "")
    if base and alone and before:
        told.append(
            f"The other overlays gain {about}{times(before / base)} when recomputing, and "
            f"{times(after / alone)} with the cache."
        )
        if before / base > 1.3 * after / alone:
            told.append(f"So the gains do not multiply: {_why_not(generation.traced_step(step.after))}.")
    return sentences(*told, _slower_step(generation, step))


def _why_not(cached_step: Profile | None) -> str:
    if cached_step and idle_share(cached_step) >= HOST_BOUND:
        return (
            "the cache shrinks the kernels' time but not the host's. The stack's GPU waits for "
            f"{percent(idle_share(cached_step))} of a step, {where_it_waits(cached_step)}"
        )
    return (
        "a cached step works on one token of each sequence, which removes most of the arithmetic that "
        "those overlays speed up"
    )


def _slower_step(generation: GenerationResults, step: StackStep) -> str | None:
    shape = generation.planned(DECODE)[0]
    alone, stacked = (generation.timing(name or "", DECODE, shape) for name in (step.alone, step.after))
    if not (alone and stacked and Speedup.of(alone, stacked).verdict == "slower"):
        return None
    return (
        f"A step at {shape.length:,} tokens is even slower than with {step.alone} alone, "
        f"{duration(stacked.ms)} against {duration(alone.ms)}, so any gain is in the prompt."
    )


def _step_paragraph(narrator: Narrator, step: StackStep) -> Paragraph:
    results, large = narrator.results, narrator.results.shapes[-1]
    titles = (f"{name} ({title})" if (title := narrator.credit(name)) else name for name in step.added)
    lead = f"Adding {listed(titles)} to {named(step.before)}."
    if not step.brings_cache:
        told = _timed_gains(narrator, step), *_hidden(step), _interaction(narrator, step, large)
        return Paragraph(sentences(*told, _host(step, large)), lead)
    speedup = results.speedup(step.after, large, step.before)
    off = None
    if speedup and speedup.verdict != "too close to call":
        off = f"With the cache off, a forward pass{at(large)} is {faster_or_slower(speedup)}."
    return Paragraph(sentences(_cache(results, step), *_hidden(step), off), lead)


def _overview(narrator: Narrator, path: Sequence[StackStep]) -> str:
    results, shape = narrator.results, narrator.results.shapes[-1]

    chosen = any(results.manifest.record(step.after).automatic for step in path)
    start = (
        "A run that chose a stack began with the fastest of its own overlays"
        if results.manifest.merge
        else "The run began with the fastest overlay"
    )
    return sentences(
        chosen
        and f"{start} that has no fault, and added those that promised the most by their own times. "
        "Each stack was then built, verified, sanitized and timed.",
        f"In {len(path)} steps a pass{at(shape)} goes from "
        f"{duration(results.timings[path[0].before, shape].ms)} to "
        f"{duration(results.timings[path[-1].after, shape].ms)} @{{path}}.",
    )


def _steps_table(results: Results, steps: Sequence[StackStep]) -> Table:
    shapes = results.main_shapes
    gains = [
        [
            SpeedupCell.of(speedup)
            for shape in shapes
            for speedup in (
                results.speedup(step.after, shape, step.before),
                results.speedup(step.alone, shape) if step.alone else None,
            )
        ]
        for step in steps
    ]
    rows = [
        [step.before, " + ".join(step.added), *(cell.text(starred=True) for cell in cells)]
        for step, cells in zip(steps, gains, strict=True)
    ]
    caption = sentences(
        "Each stack's last step: its speedup on top of the rest, and alone on the baseline.",
        any(cell.within_noise for cells in gains for cell in cells) and "* Too close to call.",
    )
    header = ["On top of", "Added", *["On top", "Alone"] * len(shapes)]
    spanners = [("", 2), *((pretty_shape(shape), 2) for shape in shapes)]
    return Table("stacks", caption, header, rows, "ll" + "rr" * len(shapes), spanners)


def _rivalry(results: Results, file: str, overlays: Sequence[str]) -> str:
    shape, parts = results.shapes[-1], parts_in([file])
    traced = [
        profile
        for profile in results.profiles_at(shape)
        if profile.variant in overlays and results.competes(profile.variant)
        if file == MODEL or not fuses_ops(results, profile.variant)
    ]
    ms = {profile.variant: profile.ms_of(parts) for profile in traced if profile.ms_of(parts)}
    first = sorted(ms, key=ms.__getitem__)[:2]
    fastest = len(first) > 1 and (
        f"Of the correct ones, {first[0]} has the least GPU time in {_where(parts, traced)}{at(shape)}: "
        f"{duration(ms[first[0]])}, against {first[1]}'s {duration(ms[first[1]])}."
    )
    return sentences(f"{_file(file)}: {listed(overlays)}.", fastest)


def _exclusions(narrator: Narrator) -> list[Block]:
    results = narrator.results
    if not (found := rivals(results)):
        return []
    text = (
        "Overlays are copied over each other, so a stack has one version of each file. To combine the "
        "techniques within one of these groups, their code would have to be merged by hand."
    )
    items = [_rivalry(results, file, overlays) for file, overlays in found.items()]
    return [Bullets("What can't be stacked", items), Paragraph(text)]


def _refused(results: Results) -> Bullets | None:
    items = [f"{stack.name}: {stack.problem}." for stack in results.manifest.refused_stacks]
    return Bullets("Not measured, since they need merging by hand", items) if items else None


def _left_out(results: Results) -> str:
    stacked = {name for stack in stacks_of(results) for name in results.variant(stack).overlays}
    others = [name for name in results.single_overlays if name not in stacked]
    faulty = [name for name in others if name not in results.sound]
    idle = [
        name
        for name in others
        if name in results.sound
        if (speedup := results.speedup(name, results.shapes[-1])) and speedup.verdict != "faster"
    ]
    return sentences(
        bool(others) and f"{listed(others)}.",
        bool(faulty) and f"Left out for a fault: {listed(faulty)}.",
        bool(idle)
        and f"With no gain alone{at(results.shapes[-1])}, and not tried on faster kernels: {listed(idle)}.",
    )


def _no_stack(narrator: Narrator) -> str:
    stacking = narrator.results.manifest.stacking
    if stacking and stacking.state == "skipped":
        return f"No stack was measured: {brief(stacking.detail)}."
    narrator.notes.remarks.append(
        "the run measured no stack; `gpt2prof run --milestone 3` chooses some, or name one like req_2+req_4"
    )
    subject = "This merge holds" if narrator.results.manifest.merge else "This run measured"
    return f"{subject} no stack, so it does not show how the optimizations affect each other."


def combinations(narrator: Narrator) -> Content:
    results, stacks = narrator.results, stacks_of(narrator.results)
    if not results.shapes:
        return [Paragraph("This run holds no measured time.")]
    path = main_path(results)
    on_path = {step.after for step in path}
    others = [step for name in stacks if name not in on_path and (step := step_to(results, name))]
    steps = [step for step in (*path, *others) if step.after in stacks]
    forward = [step for step in path if not (step.brings_cache and step.after in stacks)]
    overview, staircase, shares = "" if stacks else _no_stack(narrator), None, None
    if len(forward) > 1:
        overview, shown = _overview(narrator, forward), [forward[0].before, *(step.after for step in forward)]
        staircase = path_chart(forward, narrator.palette)
        shares = shares_chart(results, narrator.palette, "GPU time by op along the path.", shown)
    blocks = present(
        Paragraph(overview),
        staircase,
        *(_step_paragraph(narrator, step) for step in steps[:MOST_STEPS]),
        _steps_table(results, [s for s in steps if not s.brings_cache])
        if sum(not step.brings_cache for step in others) > 1 or len(steps) > MOST_STEPS
        else None,
        shares,
        *_exclusions(narrator),
        _refused(results),
        Paragraph(_left_out(results) if stacks else "", "Not in any stack."),
        NOTES_GO_HERE,
    )
    for stack in stacks:
        # A fault that it inherits has been told under its overlay.
        defects = defect_blocks(narrator, stack) if narrator.defects[stack] else []
        if about := present(*defects, narrator.notes.text(stack)):
            blocks += [Heading(stack, 2, stack, numbered=False), *about]
    return blocks
