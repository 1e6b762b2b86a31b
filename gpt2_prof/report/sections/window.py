"""Windowed attention's verification and times, and what any changed output costs in perplexity."""

from collections.abc import Sequence
from typing import NamedTuple

from gpt2_prof.analysis.counters import WarpState
from gpt2_prof.analysis.generation import ATTENTION_PARTS
from gpt2_prof.analysis.limits import SECTOR_BYTES, kernel_of
from gpt2_prof.analysis.profile import PartProfile, Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.analysis.stacking import TRACE_NOISE
from gpt2_prof.analysis.window import WindowSweep, scores_saved, window_sweep
from gpt2_prof.core import FLOAT, Shape
from gpt2_prof.core.units import duration, number, percent, scientific, size, times
from gpt2_prof.core.words import at, brief, counted, faster_or_slower, listed, pretty_shape, sentences
from gpt2_prof.core.work import Arithmetic
from gpt2_prof.diagnoses.findings.window_loses import WindowLoses
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.speed.uncoalesced import Uncoalesced
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops.local_attention import NAME, WINDOW, work
from gpt2_prof.report.blocks import Block, Paragraph, Table, html_only, present
from gpt2_prof.report.charts.window import window_chart
from gpt2_prof.report.sections.kernel_limits import counters_table, held_back, held_by_printing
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
FAR_FASTER = 1.5  # by which another full attention must beat the variant's own to be worth naming
WARP = 32
SINK_SHARE = 0.5  # of the window's cost, that keeping the first token must win back to be called the cause


def _verified(checks: Sequence[Check]) -> str:
    how = (
        f"The maths changes, so it was checked against a float64 reference in which query t sees keys "
        f"t − {WINDOW} to t"
    )
    if failed := [check for check in checks if not check.passed]:
        where = f"on {failed[0].site}" if failed[0].hard else f"at {pretty_shape(failed[0].shape)}"
        return f"{how}. It fails {len(failed)} of {counted(len(checks), 'case')}, first {where}."
    if not (strict := [check for check in checks if check.strict_misses is not None]):
        return f"{how}. It passes {counted(len(checks), 'case')}."
    lengths = sorted({check.shape.T for check in strict})
    near_zero = sum(check.rounding_misses or 0 for check in checks)
    but = f", but for {counted(near_zero, 'value')} so near zero that FP32's own rounding exceeds it"
    others = len(checks) - len(strict)
    return sentences(
        f"{how}. It meets the course's strict limit in {counted(len(strict), 'case')} with T from "
        f"{lengths[0]:,} to {lengths[-1]:,}{but if near_zero else ''}.",
        others > 0 and f"It also passes {counted(others, 'check')} with extreme scores, at the usual limits.",
    )


def _cases(checks: Sequence[Check]) -> Paragraph:
    lengths = [f"{length:,}" for length in sorted({c.shape.T for c in checks if c.site == NAME})]
    usual = [check for check in checks if not check.hard]
    others = listed(dict.fromkeys(check.site for check in usual if check.site != NAME))
    worst = scientific(max((check.relative_error or 0 for check in usual), default=0))
    text = sentences(
        f"It ran on the first layer's activations at T = {listed(lengths)}"
        f"{others and f', and on random values with {others}'}.",
        all(check.passed for check in usual) and f"The worst row is off by {worst} of its size.",
        len(usual) < len(checks) and "Hard inputs followed, such as very large scores.",
        "The course's strict limit is a tenth of |expected| + 1e-6.",
    )
    return Paragraph(text, "The cases.")


def _no_result(narrator: Narrator, variant: str, step: str, what: str) -> str:
    own = narrator.results.manifest.record(variant).steps.get(step, Step(state="skipped"))
    if own.due:
        narrator.notes.remarks.append(f"{variant} has no {what}; `gpt2prof run --resume` tries it again")
    return f"This {narrator.results.manifest.noun} has no {what}" + (
        f": {brief(own.detail)}." if own.detail else "."
    )


def _full_attention_prints(results: Results, variant: str) -> bool:
    """Return whether `printf` holds back the full attention that the window is timed against."""
    parts = (part for profile in results.main_profiles(variant) for part in profile.among(ATTENTION_PARTS))
    return held_by_printing(results, parts)


class FullAttention(NamedTuple):
    """Another variant's full attention, as traced in its passes."""

    profile: Profile  # at the window's longest shape
    call_ms: dict[Shape, float]  # at each traced shape that the window was timed at

    @property
    def ms(self) -> float:
        return self.call_ms[max(self.call_ms, key=lambda shape: shape.T)]


def _fastest_full(results: Results, sweep: WindowSweep) -> FullAttention | None:
    """Return a full attention that is far faster than the one that the window was timed against."""
    layers = results.manifest.settings.model.layers
    traced = {
        profile.variant: profile
        for profile in results.profiles_beside(sweep.variant, list(sweep.windowed)[-1])
        if profile.whole_pass and profile.ms_of(ATTENTION_PARTS)
    }
    ms = {name: profile.ms_of(ATTENTION_PARTS) for name, profile in traced.items()}
    sound = (v for v in results.single_overlays if v in ms and v in results.sound)
    best = min(sound, key=ms.__getitem__, default=None)
    if not (best and ms.get(sweep.variant, 0) > FAR_FASTER * ms[best]):
        return None
    own = (p for s in sweep.windowed for p in results.profiles_beside(sweep.variant, s) if p.variant == best)
    return FullAttention(traced[best], {p.shape: p.ms_of(ATTENTION_PARTS) / layers for p in own if p.shape})


def _calls(results: Results, variant: str) -> list[PartProfile]:
    """Return the profile of one call at each shape that has one."""
    profiles = results.window.profiles_of(variant) if results.window else []
    return [part for profile in profiles for part in profile.among([NAME])]


def _kernels_ms(results: Results, sweep: WindowSweep) -> float | None:
    """Return the time of the longest call's kernels, without the host's work between them."""
    longest = list(sweep.windowed)[-1]
    return next((part.ms for part in _calls(results, sweep.variant) if part.shape == longest), None)


def _loses_to(results: Results, sweep: WindowSweep, full: FullAttention) -> bool:
    """A trace has only the kernels of full attention, so the window's kernels must be slower too."""
    return min(list(sweep.windowed.values())[-1].ms, _kernels_ms(results, sweep) or 0) >= full.ms


def window_result(results: Results, variant: str) -> str:
    """Return the result for a heading: attention's own time, at the longest length."""
    if not (sweep := window_sweep(results, variant)):
        return ""
    longest, timing = list(sweep.windowed.items())[-1]
    full = _fastest_full(results, sweep)
    rival = f"{full.profile.variant}'s" if full and _loses_to(results, sweep, full) else ""
    speedup = None if _full_attention_prints(results, variant) else sweep.speedups.get(longest)
    if rival and speedup and speedup.verdict == "faster":
        return f"{faster_or_slower(speedup)} than its own full attention, but not than {rival}"
    if rival:
        return f"no faster than {rival} full attention"
    if not speedup:
        return f"{duration(timing.ms)} a call{at(longest)}"
    speed = "no faster" if speedup.verdict == "too close to call" else faster_or_slower(speedup)
    return f"{speed} than full attention at T = {longest.T:,}"


def _times(results: Results, sweep: WindowSweep, full: FullAttention | None) -> str:
    """Set the longest call against the variant's own full attention, and against the fastest."""
    longest, timing = list(sweep.windowed.items())[-1]
    prints = _full_attention_prints(results, sweep.variant)
    own = None if prints else sweep.full.get(longest)
    against = f" against {duration(own.ms)} for full attention" if own else ""
    more = f"needs {times(scores_saved(longest.T))} as many scores" if longest.T > WINDOW + 1 else ""
    took = f"Timed alone, a call{at(longest)} takes {duration(timing.ms)}{against}"
    cited = f" @{{window-{sweep.variant}}}."
    whose = "The baseline's" if results.same_pass(sweep.variant) else "This variant's"
    unfair = prints and f"{whose} full attention prints, so it is no fair reference."
    plainly = f"{took}{f', which {more}' if own and more else ''}{cited}"
    if not full:
        return sentences(plainly, unfair)
    name, clock, kernels = full.profile.variant, full.profile.clock, _kernels_ms(results, sweep)
    if not (kernels and _loses_to(results, sweep, full)):
        fastest = f"The fastest full attention, {name}'s, takes {duration(full.ms)} a call under {clock}."
        return sentences(plainly, unfair, fastest)
    parts = full.profile.among(ATTENTION_PARTS)
    tensor = ", on tensor cores" if any(part.tensor for part in parts) else ""
    return sentences(
        took + cited,
        timing.ms > TRACE_NOISE * kernels
        and f"The window's kernels alone take {duration(kernels)} under ncu.",
        f"The full attention of {name}{more and f' {more}, yet it'} takes {duration(full.ms)} under "
        f"{clock}{tensor}.",
        unfair,
    )


def _short_lengths(narrator: Narrator, sweep: WindowSweep) -> str | None:
    """Within the window the two need the same scores, which sets the kernels' own quality apart."""
    if not sweep.speedups:
        return "Its full attention could not be verified, and has no times."
    if _full_attention_prints(narrator.results, sweep.variant):
        return None
    if any(isinstance(f, WindowLoses) and f.variant == sweep.variant for f in narrator.findings):
        return None
    if not (short := [shape for shape in sweep.speedups if shape.T <= WINDOW + 1]):
        return None
    speedup, same = sweep.speedups[short[-1]], f"At T = {short[-1].T} both need the same scores"
    if speedup.verdict == "too close to call":
        return f"{same}, and take the same time."
    return f"{same}, yet it is {faster_or_slower(speedup)}, so that much is due to its code, not the window."


def _square_stores(results: Results, kernel: PartProfile) -> str | None:
    """Say so if the kernel's store instructions, and the sectors that they touch, cover all T×T scores."""
    if not (kernel.shape and kernel.counters and kernel.shape.T > 3 * WINDOW):
        return None
    square = kernel.shape.B * results.manifest.settings.model.heads * kernel.shape.T**2
    stored = SECTOR_BYTES * (kernel.counters.sectors("st") or 0)
    if min(stored / FLOAT, WARP * (kernel.counters.requests("st") or 0)) < square:
        return None
    return f"Its stores still grow with T²: {size(stored)} a call, enough for all T×T scores."


def _one_query_a_block(results: Results, kernel: PartProfile, cause: KernelProblem | None) -> str | None:
    """Say what a grid with a block for each query costs, as far as the launch and the counters show it."""
    model, shape, counters = results.manifest.settings.model, kernel.shape, kernel.counters
    if not (shape and counters and kernel.blocks == shape.tokens * model.heads):
        return None
    threads, waiting = kernel.main.threads or 0, counters.stalls.get(WarpState.BARRIER, 0)
    key_bytes = FLOAT * model.channels // model.heads
    by_keys = isinstance(cause, Uncoalesced) and cause.access == "load" and cause.stride == key_bytes
    barriers = f", and warps spend {percent(waiting)} of their time at barriers" if waiting > 0.2 else ""
    return sentences(
        by_keys and "That is one key's length, as when each thread walks its own key.",
        threads > 1.5 * (WINDOW + 1)
        and f"A block has {threads:,.0f} threads for at most {WINDOW + 1} keys{barriers}.",
    )


def _remaining(narrator: Narrator, sweep: WindowSweep) -> tuple[str, Table | None]:
    """Return how far its main kernel is from the floor and why, and the counters that show it."""
    results, parts = narrator.results, _calls(narrator.results, sweep.variant)
    if not (results.window and parts):
        longest, timing = list(sweep.windowed.items())[-1]
        needed = work(longest, results.manifest.settings.model)
        floor = results.ceilings and results.ceilings.floor_ms(needed, Arithmetic.FP32)
        return f"The window takes {times(timing.ms / floor)} its floor in FP32." if floor else "", None
    call, cause = parts[-1], limiter_of(parts[-1], results.window)
    kernel, name = call.alone, kernel_of(call)
    share = f"is {percent(kernel.kernel_ms / call.ms)} of the GPU time" if call.side_kernels else ""
    gap = f"takes {times(kernel.kernel_ms / call.floor_ms)} the floor" if call.floor_ms else ""
    columns = {pretty_shape(part.shape): part.alone for part in parts}
    table = counters_table(sweep.variant, f"{name}, in one call.", columns)
    facts = " and ".join(filter(None, (share, gap)))
    text = sentences(
        sentences(held_back(cause), narrator.repair(cause)) if cause else None,
        _one_query_a_block(results, kernel, cause),
        facts and f"{'The kernel' if cause else name} {facts} @{{counters-{sweep.variant}}}.",
        _square_stores(results, kernel),
    )
    return text, table


def window_blocks(narrator: Narrator, variant: str, gain: str = "") -> list[Block]:
    """Return the times, checks and perplexity of a variant's windowed attention, unless they are told."""
    results, record = narrator.results, narrator.results.manifest.record(variant)
    checks = [check for check in results.checks[variant] if check.op == NAME]
    if not narrator.first_time(("window", variant)):
        return []
    if "window" not in record.steps or not checks:
        return present(Paragraph(gain))
    told: list[str | None] = []
    exhibits: list[Block] = []
    if sweep := window_sweep(results, variant):
        shape, timing = next(iter(sweep.windowed.items()))
        clock = "the host's clock" if timing.clock == "wall" else "CUDA events, cold L2"
        remaining, counters = _remaining(narrator, sweep)
        full, prints = _fastest_full(results, sweep), _full_attention_prints(results, variant)
        told = [gain, _times(results, sweep, full), _short_lengths(narrator, sweep)]
        if not counters:
            told, remaining = [*told, remaining], ""
        traced = f"; {full.profile.variant} by {full.profile.clock}" if full else ""
        caption = f"One call of attention for {counted(shape.B, 'sequence')} ({clock}{traced})."
        references = {} if prints else {"full": {s: own.ms for s, own in sweep.full.items()}}
        references |= {f"{full.profile.variant}, full": full.call_ms} if full else {}
        exhibits = present(
            Paragraph(remaining), window_chart(sweep, references, narrator.palette, caption), counters
        )
    if record.state("window") == "failed":
        told.append(f"A further call failed when it was to be timed: {brief(record.steps['window'].detail)}.")
    elif not sweep:
        told.append(_no_result(narrator, variant, "window", "times for the window"))
    cost, table = _perplexity(narrator, variant)
    return present(
        Paragraph(sentences(*told)),
        *exhibits,
        Paragraph(sentences(_verified(checks), cost)),
        *html_only(_cases(checks), table),
    )


def _window_cost(scores: dict[Scored, Perplexity]) -> str | None:
    if not (kernel := scores.get(Scored.KERNEL)):
        return None
    window, with_first = scores.get(Scored.WINDOW), scores.get(Scored.WINDOW_AND_FIRST)
    cost = (
        f"In every layer, it would take GPT-2's perplexity from {number(kernel.reference)} to "
        f"{number(kernel.perplexity)}"
    )
    if not (window and with_first):
        return f"{cost}."
    lost, left = (score.perplexity - score.reference for score in (window, with_first))
    by_first_token = window.ratio > RUINOUS_FACTOR and left < SINK_SHARE * lost
    return sentences(
        f"{cost} (the reference's window: {number(window.perplexity)}).",
        by_first_token
        and "Most of that cost comes from losing the first token: a window that keeps this one key scores "
        f"{number(with_first.perplexity)}.",
    )


def _own_cost(results: Results, variant: str) -> str | None:
    if not (score := results.output_cost(variant)):
        return None
    return (
        f"{SUBJECTS[score.subject][0]} has a perplexity of {number(score.perplexity)} against "
        f"the unchanged model's {number(score.reference)} ({change_in(score)}). This report allows "
        f"a factor of {RUINOUS_FACTOR}; the course sets no limit."
    )


def _perplexity(narrator: Narrator, variant: str) -> tuple[str, Table | None]:
    results, record = narrator.results, narrator.results.manifest.record(variant)
    applies = record.changes_output or "perplexity" in record.steps
    if not (applies and results.checks[variant] and narrator.first_time(("perplexity", variant))):
        return "", None
    scores = {subject: score for subject in Scored if (score := results.perplexities.get((variant, subject)))}
    excused = sum(check.excused for check in results.checks[variant])
    text = sentences(
        record.changes_output
        and "It changes the output on purpose, so differing from the reference in "
        f"{excused} of {counted(len(results.checks[variant]), 'check')} is no fault.",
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
    return text, table


def perplexity_blocks(narrator: Narrator, variant: str) -> list[Block]:
    """Return what a changed output or a window costs in perplexity, unless that has been told."""
    text, table = _perplexity(narrator, variant)
    return present(Paragraph(text), *html_only(table))
