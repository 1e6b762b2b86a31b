"""A subsection for each variant: its result, its design, the counters that prove it, and what remains."""

from itertools import islice, takewhile

from gpt2_prof.analysis.stacking import lost_files
from gpt2_prof.compare.unpaired import unpaired_import
from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent
from gpt2_prof.core.words import at, faster_or_slower, listed, named, sentences
from gpt2_prof.ops import group_noun
from gpt2_prof.report import speedups, unpaired
from gpt2_prof.report.blocks import (
    NOTES_GO_HERE,
    Block,
    Content,
    Exhibit,
    Heading,
    Paragraph,
    Table,
    citing,
    html_only,
    present,
)
from gpt2_prof.report.designs.describe import changed_lines, design_text, drawings
from gpt2_prof.report.restructuring import restructuring_paragraph
from gpt2_prof.report.sections.change_details import change_details
from gpt2_prof.report.sections.counter_table import counter_table
from gpt2_prof.report.sections.effect import Effect
from gpt2_prof.report.sections.failures import defect_blocks
from gpt2_prof.report.sections.headings import in_the_pass, result_of
from gpt2_prof.report.sections.markings import marking_effect, marking_table, other_changes
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.outside_pass import outside_the_pass
from gpt2_prof.report.sections.plain_kernel import against_plain_kernel
from gpt2_prof.report.sections.remaining import what_remains
from gpt2_prof.report.sections.time_change import (
    is_pass_told_plainly,
    kernel_change,
    pass_change,
    printing_remark,
    reversal,
    smaller_speedup,
)
from gpt2_prof.report.sections.verdicts import title_remark
from gpt2_prof.report.sections.window import perplexity_blocks, window_blocks
from gpt2_prof.report.trials import all_repairs
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.any_change import by_counters
from gpt2_prof.techniques.effects import sped_up
from gpt2_prof.techniques.reasons import MOST_REASONS, reasons
from gpt2_prof.techniques.technique import USUAL_ROWS
from gpt2_prof.techniques.titles import is_merged


def by_kernel(narrator: Narrator, variant: str) -> list[Block]:
    """Return the kernels of an import that can't be paired by pass, beside those of the first variant."""
    if not (pair := unpaired_import(narrator.results, variant)):
        return []
    narrator.notes.remarks.append(f"{variant} has no speedup; to get one, {speedups.remedy(pair)}")
    name, first = f"kernels-{variant}", pair.before.variant
    text = sentences(
        speedups.why_no_speedup(pair),
        f"The kernels of {variant} are only set beside those of {named(first)} @{{{name}}}.",
    )
    rows = [[f"`{kernel.replace('`', chr(39))}`", *cells] for kernel, *cells in unpaired.kernel_rows(pair)]
    header, spanners = ["Kernel", *unpaired.COLUMNS * 2], [("", 1), (first, 2), (variant, 2)]
    table = Table(name, unpaired.caption(pair), header, rows, "lrrrr", spanners, floats=False)
    return [Paragraph(text, lead="Kernel by kernel."), table]


def _table(effect: Effect) -> Table | None:
    """Against another folder's kernel, the rows that explain the difference come first."""
    if not (pair := effect.pair):
        return None
    rows = effect.technique.rows if effect.technique else USUAL_ROWS
    if pair.new.in_library and pair.old.variant != effect.against and sped_up(pair.old, pair.new):
        found = islice(reasons(pair.alone, effect.results.sm_count), MOST_REASONS)
        if own := [row for reason in found for row in reason.rows]:
            is_one_of_several = any(part.side_kernels for part in (pair.old, pair.new))
            return counter_table(pair.alone, (*own, readings.FP32_PIPE), is_one_of_several)
    return counter_table(pair, rows)


def _marked_body(effect: Effect) -> list[Block]:
    results, variant, changes = effect.results, effect.variant, effect.changes
    return present(
        Paragraph(sentences(title_remark(effect.narrator, variant), design_text(results, variant, changes))),
        *html_only(changed_lines(results, variant, changes)),
        restructuring_paragraph(results, variant),
        Paragraph(marking_effect(effect)),
        Paragraph(sentences(other_changes(effect), pass_change(effect), all_repairs(results, variant))),
        marking_table(effect),
        *html_only(_table(effect)),
    )


def _stack(effect: Effect) -> str:
    """Set a stack against the fastest of its overlays, and say what it loses of them."""
    results, variant = effect.results, effect.variant
    overlays, speeds = results.variant(variant).overlays, {}
    for shape in reversed(results.main_shapes) if len(overlays) > 1 else ():
        times_of = {name: timing.ms for name in overlays if (timing := results.timings.get((name, shape)))}
        best = min(times_of, key=times_of.__getitem__, default=None)
        if best and (speedup := results.speedup(variant, shape, best)):
            speeds[faster_or_slower(speedup) + at(shape)] = best
    against = (
        f"Against {best} alone, the stack is {listed(own)}."
        for best, own in grouped(speeds, speeds.get).items()
    )
    hidden = (
        f"It has {upper}'s `{file}` in place of {lower}'s, so it loses what {lower} does there."
        for file, lower, upper in lost_files(results, variant)
    )
    return sentences(*against, *hidden)


def _proof(effect: Effect) -> str | None:
    """Give the counters behind the change, or what can be said of a variant that has no comparison."""
    narrator, technique, changes = effect.narrator, effect.technique, effect.changes
    if not (profiles := effect.results.main_profiles(effect.variant)):
        is_first = narrator.first_time("untraced")
        return narrator.missing("nsys", "no gain can be traced to a kernel") if is_first else None
    if not changes:
        large, group = profiles[-1], profiles[-1].largest_group
        return (
            f"Of its {duration(large.ms)} of GPU time{at(large.shape)} ({large.clock}), "
            f"{percent(large.share_of(group))} is in {group_noun(group)}."
        )
    is_changed = any(change.touched for change in changes)
    if technique and (is_changed or technique.build_rule) and (told := technique.paragraph(effect.evidence)):
        return told
    if is_changed:
        return by_counters(effect.evidence)
    return (
        f"Its kernels have {named(effect.against)}'s launch configurations, and none differs clearly in time."
    )


def _lines_show_it(effect: Effect) -> bool:
    """A few lines show an edit of a kernel, only hint at a new one, and add nothing to a library's name."""
    if not (pair := effect.pair):
        return not effect.is_brief
    has_room = effect.narrator.is_final and not effect.is_brief
    is_edit = len({(part.main.kernel, part.main.threads) for part in (pair.old, pair.new)}) == 1
    return is_edit or (has_room and not pair.new.in_library)


def _body(effect: Effect) -> list[Block]:
    narrator, results, variant, changes = effect.narrator, effect.results, effect.variant, effect.changes
    is_brief = effect.is_brief
    charts = drawings(results, variant, changes, narrator.palette)
    drawing = next(iter(charts), None)
    table = _table(effect)
    shows_sectors = drawing and drawing.name == f"sectors-{variant}"  # which bears out no design
    design = citing(design_text(results, variant, changes), None if shows_sectors else drawing)
    lines = present(changed_lines(results, variant, changes))
    by_shape = None if is_brief or narrator.defects[variant] else smaller_speedup(effect)
    in_kernels = sentences(
        kernel_change(effect), citing(_proof(effect), table), against_plain_kernel(effect), reversal(effect)
    )
    stack = _stack(effect)
    remaining = what_remains(effect, is_pass_told_plainly(effect) and not (stack or by_shape))
    story = [in_kernels, sentences(pass_change(effect), stack, by_shape, remaining)]
    return present(
        Paragraph(sentences(title_remark(narrator, variant), design)),
        *(lines if _lines_show_it(effect) else html_only(*lines)),
        restructuring_paragraph(results, variant),
        *map(Paragraph, [sentences(*story)] if is_brief else story),
        drawing,
        table,
        *by_kernel(narrator, variant),
        *html_only(*charts[1:]),
    )


def _result_and_body(effect: Effect) -> tuple[str, list[Block], list[Block]]:
    """Return the heading's result, the subsection's own blocks, and the details that end it."""
    narrator, results, variant = effect.narrator, effect.results, effect.variant
    overlays = results.variant(variant).overlays
    if variant not in (*results.sound, *results.measured):
        return "not measured", by_kernel(narrator, variant), []
    if effect.technique and not effect.technique.in_forward_pass:
        return *outside_the_pass(narrator, variant), []
    if is_merged(results, variant):
        text = (
            "The baseline has the same files, so this folder is merged into the root, or was never changed."
        )
        narrator.notes.remarks.append(f"to measure {variant}'s gain, give `--baseline` the plain kernels")
        return "no different from the baseline", [Paragraph(text)], []
    if len(overlays) > 1 and set(overlays) <= set(results.measured) and effect.speedups:
        return in_the_pass(effect), [Paragraph(_stack(effect))], []
    return result_of(effect), (_marked_body if effect.like_kernels else _body)(effect), change_details(effect)


def variant_blocks(narrator: Narrator, variant: str) -> list[Block]:
    result, body, details = _result_and_body(Effect(narrator, variant))
    name = ", ".join(filter(None, [variant, narrator.title(variant)]))
    heading = Heading(f"{name}: {result}" if result else name, 2, variant)
    body += [*window_blocks(narrator, variant), *perplexity_blocks(narrator, variant)]
    text = list(takewhile(lambda block: not isinstance(block, Exhibit), body))
    defects, notes = defect_blocks(narrator, variant), narrator.notes.text(variant)
    return present(heading, *text, *defects, *body[len(text) :], notes, *details)


def title(narrator: Narrator) -> str:
    if narrator.is_final:
        return "Each optimization"
    on_others = any(narrator.results.variant(name).against != BASELINE for name in narrator.results.variants)
    return f"Each optimization against {'what it builds on' if on_others else 'the baseline'}"


def optimizations(narrator: Narrator) -> Content:
    """Return a subsection for each variant. The final report leaves the stacks to a section of their own."""
    results, final, run = narrator.results, narrator.is_final, narrator.results.manifest.noun
    variants = results.single_overlays if final else [name for name in results.variants if name != BASELINE]
    covered = {overlay for name in results.variants for overlay in results.variant(name).overlays}
    absent = [name for name in narrator.assignment.required_at(narrator.milestone) if name not in covered]
    stacked = sorted(covered - {overlay for name in variants for overlay in results.variant(name).overlays})
    uncounted = set(narrator.lacking("ncu"))
    remarks = sentences(
        bool(absent) and f"The assignment also asks for {listed(absent)}, which this {run} does not hold.",
        bool(stacked) and f"Measured only within a stack: {listed(stacked)}.",
        not uncounted.isdisjoint(variants)
        and (final or BASELINE not in uncounted)  # otherwise the baseline's section has said so
        and narrator.missing("ncu", "the counters that would prove each gain are missing"),
        printing_remark([Effect(narrator, variant) for variant in variants]),
    )
    return [
        Paragraph(remarks),
        NOTES_GO_HERE,
        None if final or variants or remarks else Paragraph(f"This {run} holds the baseline alone."),
        *(block for variant in variants for block in variant_blocks(narrator, variant)),
    ]
