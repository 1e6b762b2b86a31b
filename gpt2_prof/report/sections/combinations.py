"""The final report's section on how the optimizations help or hinder each other."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from gpt2_prof.analysis.generation import HOST_BOUND, GenerationResults, idle_share, where_it_waits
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
from gpt2_prof.core.words import (
    at,
    brief,
    capital,
    faster_or_slower,
    listed,
    named,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.findings.hurts_in_a_stack import HurtsInAStack
from gpt2_prof.diagnoses.findings.slower_cached_stack import SlowerCachedStack
from gpt2_prof.ops import OP_OF_PART, PARTS, group_noun, group_of
from gpt2_prof.report.blocks import (
    FINDINGS_SECTION,
    NOTES_GO_HERE,
    Bullets,
    Content,
    Heading,
    Paragraph,
    Table,
    html_only,
    present,
)
from gpt2_prof.report.charts.path import path_chart
from gpt2_prof.report.charts.times import shares_chart
from gpt2_prof.report.sections.failures import defect_blocks
from gpt2_prof.report.sections.interactions import read_from_profiles
from gpt2_prof.report.sections.kernel_limits import gains_by_not_printing
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.summary import SpeedupCell

MOST_STEPS = 3  # that get a paragraph in the PDF; the table has them all
MOST_NAMED = 4  # overlays in a list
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


def _is_a_finding(narrator: Narrator, step: StackStep) -> bool:
    kinds = HurtsInAStack, SlowerCachedStack
    return any(isinstance(finding, kinds) and finding.variant == step.after for finding in narrator.findings)


def _hidden(step: StackStep) -> str:
    was, now = (step.results.manifest.record(name).stack.left_out for name in (step.before, step.after))
    left_out = listed(f"`{file}`" for file in now if file not in was)
    return sentences(
        *(f"{upper}'s {_file(file)} replaces {lower}'s." for file, lower, upper in step.newly_hidden),
        *(f"The stack {idle.problem}." for idle in step.newly_idle),
        left_out and f"The stack does without {left_out}.",
    )


def _interaction(step: StackStep, shape: Shape | None) -> str | None:
    """Say whether the step saves as much time here as it does alone."""
    pair, saving, alone = step.profiles(shape), step.saving(shape), step.saving(shape, alone=True)
    if not (pair and saving and saving.before_ms and saving.after_ms):
        return None
    where, plain = _where(step.parts, pair), step.profiles(shape, alone=True)
    text = f"The time in {where} goes from {duration(saving.before_ms)} to {duration(saving.after_ms)}"
    if not (alone and plain):
        return f"{text}."
    if not saving.is_clear:
        lost = f", so its {'gain' if alone.ms > 0 else 'loss'} on the baseline does not carry over"
        return f"The time in {where} shows no clear change{lost if alone.is_clear else ''}."
    if not alone.is_clear:
        return f"{text}, though on the baseline it shows no clear change."
    if saving.ms < 0:
        return f"{text}: it replaces faster code."
    if alone.ms < 0:
        return f"{text}, though on the baseline it rises."
    if alone.ms > SAME_SAVING * saving.ms:
        overlap = saving.before_ms < alone.before_ms / 1.05
        why = "overlap, as the stack had already won part of that" if overlap else "do not add up"
        return (
            f"It saves {duration(saving.ms)} in {where}, against {duration(alone.ms)} alone: the gains {why}."
        )
    if saving.ms > SAME_SAVING * alone.ms:
        return (
            f"It saves {duration(saving.ms)} in {where}, more than its {duration(alone.ms)} on the baseline."
        )
    share, share_alone = saving.before_ms / pair[0].ms, alone.before_ms / plain[0].ms
    grown = f", but that work has grown from {percent(share_alone)} to {percent(share)} of the GPU time"
    return (
        f"It saves about {duration(saving.ms)} in {where} either way"
        f"{grown if share >= 1.2 * share_alone else ''}."
    )


def _host(step: StackStep, shape: Shape | None) -> str | None:
    """Say how the step changes the GPU's idle time, if that is beyond the noise."""
    pair = step.profiles(shape)
    if not pair or abs(pair[1].idle_ms - pair[0].idle_ms) < IDLE_NOISE * pair[0].pass_ms:
        return None
    before, after = ({work.call: work.count for work in profile.host_work} for profile in pair)
    calls = listed(
        f"{after.get(call, 0):,} `{call}` calls in place of {before.get(call, 0):,}"
        for call in before | after
        if before.get(call) != after.get(call)
    )
    start = "Most of the gain is idle time, which" if step.gains_by_idling_less(shape) else "Idle time"
    was, now = (duration(profile.idle_ms) for profile in pair)
    return f"{start} goes from {was} to {now}{calls and f', with {calls}'}."


def _cache(narrator: Narrator, step: StackStep) -> str | None:
    """Say what the other overlays gain with the cache and without."""
    generation = GenerationResults(narrator.results).of_run(step.after)
    names = (BASELINE, step.alone or "", step.before, step.after)
    rates = [generation.headline_rate(name) if name in generation.timed else None for name in names]
    base, alone, before, after = (rate.tokens_per_s if rate else 0 for rate in rates)
    if not after:
        return None
    about = "about " if any(rate and rate.estimated for rate in rates) else ""
    estimate = "an estimated " if rates[-1] and rates[-1].estimated else ""
    rate = f"The stack generates {estimate}{number(after)} tokens/s"
    padded = {generation.pads_to_final_length(name) for name in (BASELINE, step.before)}
    if not (base and alone and before) or len(padded) > 1:
        return f"{rate}."
    told = (
        f"{rate}. The other overlays gain {about}{times(before / base)} when recomputing, and "
        f"{times(after / alone)} with the cache"
    )
    slower = SlowerCachedStack.detect(narrator.results, narrator.assignment)
    if any(finding.variant == step.after for finding in slower):
        where = f" (section {FINDINGS_SECTION})" if _is_a_finding(narrator, step) else ""
        return f"{told}; a single step can even be slower{where}."
    if before / base <= 1.3 * after / alone:
        return f"{told}."
    traced = generation.traced_step(step.after)
    if traced and idle_share(traced) >= HOST_BOUND:
        return f"{told}: the GPU waits for {percent(idle_share(traced))} of a step, {where_it_waits(traced)}."
    return f"{told}: a cached step has little of the arithmetic that they speed up."


def _adds_nothing(step: StackStep) -> bool:
    """Return whether another overlay's file replaces the added one's, and the times show no change."""
    saving = step.saving(step.results.shapes[-1])
    is_hidden = any(lower in step.added for _, lower, _ in step.newly_hidden)
    return is_hidden and not step.brings_cache and not (saving and saving.is_clear)


def _step_paragraph(narrator: Narrator, step: StackStep) -> Paragraph:
    results, large = narrator.results, narrator.results.shapes[-1]
    titles = (f"{name} ({title})" if (title := narrator.credit(name)) else name for name in step.added)
    lead, speedup = (
        f"Adding {listed(titles)} to {named(step.before)}",
        results.speedup(step.after, large, step.before),
    )
    if step.brings_cache:
        return Paragraph(sentences(_cache(narrator, step), _hidden(step)), f"{lead}.")
    alone = results.speedup(step.alone, large) if step.alone else None
    if step.alone and gains_by_not_printing(results, step.alone, large):
        alone = None  # it says nothing about the optimization
    gain = f"{capital(_gain(speedup))}{f' (alone: {_gain(alone)})' if alone else ''}." if speedup else None
    if _adds_nothing(step):
        unused = "So the added code is not run there, and this stack shows no interaction."
        return Paragraph(sentences(gain, _hidden(step), unused), f"{lead}.")
    if _is_a_finding(narrator, step):
        return Paragraph(sentences(gain, f"Section {FINDINGS_SECTION} tells where it hurts."), f"{lead}.")
    return Paragraph(
        sentences(gain, _hidden(step), _interaction(step, large), _host(step, large)), f"{lead}."
    )


def _overview(results: Results, path: Sequence[StackStep]) -> str:
    shape = results.shapes[-1]
    chosen = any(results.manifest.record(step.after).automatic for step in path)
    first, last = (duration(results.timings[name, shape].ms) for name in (path[0].before, path[-1].after))
    return sentences(
        chosen and "The run added the most promising folders one at a time, and verified each stack.",
        f"In {len(path)} steps a pass{at(shape)} goes from {first} to {last} @{{path}}.",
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


def _some(names: Sequence[str]) -> str:
    return listed(names) if len(names) <= MOST_NAMED else f"{len(names)} folders"


def _not_stacked(results: Results) -> str:
    """Say which overlays exclude each other, and which others are in no stack."""
    stacks, shape = stacks_of(results), results.shapes[-1]
    groups = [f"{_some(overlays)} change {_file(file)}" for file, overlays in rivals(results).items()]
    stacked = {name for stack in stacks for name in results.variant(stack).overlays}
    others = [name for name in results.single_overlays if stacks and name not in stacked]
    faulty = [name for name in others if name not in results.sound]
    idle = [
        name
        for name in others
        if name in results.sound and (gain := results.speedup(name, shape)) and gain.verdict != "faster"
    ]
    refused = listed(stack.name for stack in results.manifest.refused_stacks)
    return sentences(
        bool(groups) and f"A stack holds one version of each file, but {', and '.join(groups[:2])}.",
        bool(groups) and "Two versions would need merging by hand.",
        refused and f"Not measured, for want of such merging: {refused}.",
        bool(faulty) and f"Left out for a fault: {listed(faulty)}.",
        bool(idle)
        and f"{listed(idle)} gained nothing alone, and no stack tried {'them' if idle[1:] else 'it'}.",
    )


def _rivalries(results: Results) -> Bullets | None:
    items = [_rivalry(results, file, overlays) for file, overlays in rivals(results).items()]
    items += [f"{stack.name}: {stack.problem}." for stack in results.manifest.refused_stacks]
    return Bullets("What can't be stacked", items) if items else None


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
    inferred = read_from_profiles(narrator)  # left to the HTML where a measured path shows more
    if len(forward) > 1:
        overview, shown = _overview(results, forward), [forward[0].before, *(step.after for step in forward)]
        staircase = path_chart(forward, narrator.palette)
        shares = shares_chart(results, narrator.palette, "GPU time by op along the path.", shown)
    elif steps and results.shapes[-1] and not inferred:
        overview = f"Times are of a pass{at(results.shapes[-1])}."
    # The cache's step comes last on the path, and is always told.
    told = sorted(steps, key=lambda step: not step.brings_cache)[:MOST_STEPS]
    in_table = [step for step in steps if not step.brings_cache]
    unseen = [step for step in in_table if step not in told and not (staircase and step in forward)]
    table = _steps_table(results, in_table) if in_table else None
    not_stacked = Paragraph(_not_stacked(results))
    uninformative = bool(inferred and steps and not staircase) and all(map(_adds_nothing, steps))
    if uninformative:
        told, unseen = [], []
        overview = (
            f"In {_some([step.after for step in steps])}, one folder's file replaces the other's, so no "
            "measured stack shows an interaction."
        )
    blocks = present(
        *([] if staircase else inferred),
        Paragraph(overview),
        staircase,
        *(_step_paragraph(narrator, step) for step in steps if step in told),
        *html_only(*(_step_paragraph(narrator, step) for step in steps if step not in told)),
        *([table] if unseen else html_only(table)),
        *(html_only(not_stacked) if uninformative else [not_stacked]),
        *html_only(*(inferred if staircase else []), shares, _rivalries(results)),
        NOTES_GO_HERE,
    )
    for stack in stacks:
        # A fault that it inherits has been told under its overlay.
        defects = defect_blocks(narrator, stack) if narrator.defects[stack] else []
        if about := present(*defects, narrator.notes.text(stack)):
            blocks += [Heading(stack, 2, stack, numbered=False), *about]
    return blocks
