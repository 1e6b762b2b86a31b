"""Windowed attention's verification and times, and what any changed output costs in perplexity."""

from collections.abc import Sequence

from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.window import WindowSweep, window_sweep
from gpt2_prof.core.units import number, scientific
from gpt2_prof.core.words import at, brief, counted, listed, pretty_shape, sentences
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops.local_attention import NAME, OP, WINDOW
from gpt2_prof.report.blocks import Block, Paragraph, Table, present
from gpt2_prof.report.charts.window import window_chart
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.summary import change_in
from gpt2_prof.runs.checks import Check
from gpt2_prof.runs.manifest import RUINOUS_FACTOR, Step
from gpt2_prof.runs.records import Perplexity, Scored

# What was scored, and a detail for the table.
SUBJECTS = {
    Scored.PASS: ["Its own forward pass"],
    Scored.DECODING: ["Its own decoding", "with the cache"],
    Scored.KERNEL: ["Its windowed kernel in every layer"],
    Scored.WINDOW: ["The reference's window in every layer"],
    Scored.WINDOW_AND_FIRST: ["The reference's window", "plus the first token"],
}
SINK_SHARE = 0.5  # of the window's cost, that keeping the first token must win back to be called the cause


def _strict_limit(checks: Sequence[Check]) -> str:
    limit = "the course's strict limit, a tenth of |expected| + 1e-6"
    if not (near_zero := sum(check.rounding_misses or 0 for check in checks)):
        return f"Every value also meets {limit}."
    return (
        f"Every value also meets {limit}, but for {near_zero:,} so near zero that FP32's own rounding "
        "exceeds it. Any FP32 kernel can miss on such values, so they are not counted as faults."
    )


def _verified(results: Results, checks: Sequence[Check]) -> str:
    model = results.manifest.settings.model
    lengths = [f"{length:,}" for length in sorted({c.shape.T for c in checks if c.site == NAME})]
    others = list(dict.fromkeys(check.site for check in checks if check.site != NAME and not check.hard))
    how = sentences(
        f"The window changes the result, so `{OP.function}` is compared with a float64 reference of its own, "
        f"in which query t sees keys max(0, t − {WINDOW}) to t. It ran on the first layer's activations, "
        f"{model.heads} heads of {model.channels // model.heads}, at T = {listed(lengths)}"
        + (f", and on random values with {listed(others)}." if others else "."),
        any(check.hard for check in checks) and "Hard inputs followed, such as very large scores.",
    )
    if failed := [check for check in checks if not check.passed]:
        where = f"on {failed[0].site}" if failed[0].hard else f"at {pretty_shape(failed[0].shape)}"
        return (
            f"{how} It fails {len(failed)} of these {len(checks)} cases, "
            f"first {where}: {brief(failed[0].problem)}."
        )
    usual = [check for check in checks if not check.hard]
    worst = scientific(max((check.relative_error or 0 for check in usual), default=0))
    apart = ", hard inputs aside," if len(usual) < len(checks) else ""
    right = f"It passes all {len(checks)} cases, and{apart} its worst row is off by {worst} of its size."
    return sentences(how, right, _strict_limit(checks))


def _no_result(narrator: Narrator, variant: str, step: str, what: str) -> str:
    own = narrator.results.manifest.record(variant).steps.get(step, Step(state="skipped"))
    if own.due:
        narrator.notes.remarks.append(f"{variant} has no {what}; `gpt2prof run --resume` tries it again")
    return f"This {narrator.results.manifest.noun} has no {what}" + (
        f": {brief(own.detail)}." if own.detail else "."
    )


def _crossover(sweep: WindowSweep) -> str:
    compared, crossover = list(sweep.speedups), sweep.crossover
    if not compared:
        return "Its full attention could not be verified, and has no times."
    if crossover is None:
        return f"The window is not faster at T = {compared[-1].T:,}, the longest that was compared."
    if crossover == compared[0]:
        return "The window is faster at every length that was compared."
    shorter = (
        s for s, speedup in sweep.speedups.items() if s.T < crossover.T and speedup.verdict == "faster"
    )
    also = listed(f"{shape.T:,}" for shape in shorter)
    return f"The window is faster from T = {crossover.T:,} on" + (f", and also at {also}." if also else ".")


def _limit(narrator: Narrator, variant: str) -> list[Block]:
    if not (calls := narrator.results.window):
        return []
    parts = (part for profile in calls.profiles_of(variant) for part in profile.among([NAME]))
    causes = filter(None, (limiter_of(part, calls) for part in parts))
    return [
        Paragraph(narrator.diagnosis(cause), f"What limits it{at(cause.part.shape)}.") for cause in causes
    ]


def window_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return the checks, times and perplexity of a variant's windowed attention, if it has one."""
    results, record = narrator.results, narrator.results.manifest.record(variant)
    checks = [check for check in results.checks[variant] if check.op == NAME]
    if "window" not in record.steps or not checks:
        return []
    blocks = present(Paragraph(_verified(results, checks), "Verification."))
    if record.state("window") == "failed":
        failure = f"A further call failed when it was to be timed: {brief(record.steps['window'].detail)}."
        blocks.append(Paragraph(failure))
    if sweep := window_sweep(results, variant):
        shape, timing = next(iter(sweep.windowed.items()))
        clock = "the host's clock" if timing.clock == "wall" else "CUDA events with a cold L2"
        caption = sentences(
            "Windowed attention against the same variant's full attention, with "
            f"B = {shape.B}, by {clock}. A point is shown only where "
            "its output was verified.",
            _crossover(sweep),
        )
        blocks.append(window_chart(sweep, narrator.palette, caption))
    elif record.state("window") != "failed":
        blocks.append(Paragraph(_no_result(narrator, variant, "window", "times for the window")))
    return blocks + _limit(narrator, variant) + perplexity_blocks(narrator, variant)


def _window_cost(scores: dict[Scored, Perplexity]) -> str | None:
    if not (kernel := scores.get(Scored.KERNEL)):
        return None
    window, with_first = scores.get(Scored.WINDOW), scores.get(Scored.WINDOW_AND_FIRST)
    cost = (
        f"With this kernel in every layer, perplexity goes from {number(kernel.reference)} to "
        f"{number(kernel.perplexity)} ({change_in(kernel)})."
    )
    if not (window and with_first):
        return cost
    lost, left = (score.perplexity - score.reference for score in (window, with_first))
    by_first_token = window.ratio > RUINOUS_FACTOR and left < SINK_SHARE * lost
    return sentences(
        cost,
        f"The reference's window scores {number(window.perplexity)}.",
        by_first_token
        and "Most of that cost comes from losing the first token, and not the rest of the distant text: the "
        f"same window scores {number(with_first.perplexity)} if every query also sees that one key.",
    )


def _own_cost(results: Results, variant: str) -> str | None:
    if not (score := results.output_cost(variant)):
        return None
    return (
        f"{SUBJECTS[score.subject][0]} has a perplexity of {number(score.perplexity)} against "
        f"the unchanged model's {number(score.reference)} ({change_in(score)}). The course sets no limit; "
        f"beyond a factor of {RUINOUS_FACTOR}, this report counts the output as ruined."
    )


def perplexity_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return what a changed output or a window costs in perplexity, unless that has been told."""
    results, record = narrator.results, narrator.results.manifest.record(variant)
    applies = record.changes_output or "perplexity" in record.steps
    if not (applies and results.checks[variant] and narrator.first_time(("perplexity", variant))):
        return []
    scores = {subject: score for subject in Scored if (score := results.perplexities.get((variant, subject)))}
    excused = sum(check.excused for check in results.checks[variant])
    text = sentences(
        record.changes_output
        and "This variant changes the output on purpose. Its values differ from the float64 reference in "
        f"{excused} of {counted(len(results.checks[variant]), 'check')}, which does not count as a fault.",
        _own_cost(results, variant),
        _window_cost(scores),
    )
    if record.state("perplexity") == "failed":
        text = sentences(text, f"It fails here: {brief(record.steps['perplexity'].detail)}.")
    elif not scores:
        unranked = record.unjudged and "So nothing shows that the change is tolerable, and it is not ranked."
        text = sentences(text, _no_result(narrator, variant, "perplexity", "perplexity"), unranked)
    rows = [
        [
            ", ".join(SUBJECTS[subject]),
            pretty_shape(s.shape),
            number(s.reference),
            number(s.perplexity),
            change_in(s),
        ]
        for subject, s in scores.items()
    ]
    caption = (
        f"Perplexity with {variant}, on the opening of Mark Twain's Tom Sawyer; lower is better. The "
        "unchanged model is GPT-2 in PyTorch, in FP32 with full attention, on the same tokens."
    )
    header = ["Model", "Tokens", "Unchanged", "Perplexity", "Change"]
    table = Table(f"perplexity-{variant}", caption, header, rows, "llrrr", floats=False) if rows else None
    return present(Paragraph(text, "Cost in perplexity."), table)
