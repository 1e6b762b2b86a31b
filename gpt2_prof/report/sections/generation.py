"""Generating text: the cache's rate, what a step's time goes to, and the section for what is left to tell."""

from collections.abc import Iterator, Sequence

from gpt2_prof.analysis.generation import (
    ATTENTION_PARTS,
    HOST_BOUND,
    KERNEL_BOUND,
    REALLOCATION_BOUND,
    Contender,
    GenerationResults,
    Rate,
    idle_share,
    where_it_waits,
)
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, Shape
from gpt2_prof.core.units import MISSING, duration, number, percent, scientific, size, times
from gpt2_prof.core.words import counted, listed, named, opening, pretty_shape, sentences
from gpt2_prof.diagnoses.slowdown import KernelProblem
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import GROUPS, MATMULS, group_noun
from gpt2_prof.report.blocks import Block, Content, Paragraph, Table, grouped_rows, html_only, present
from gpt2_prof.report.charts.generation import context_chart
from gpt2_prof.report.generation_tables import (
    ESTIMATED,
    NOT_THE_COURSES,
    competition_table,
    contender_name,
    detailed_shapes,
    steps_table,
)
from gpt2_prof.report.sections.kernel_limits import counters_table, held_back
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.workloads.generate import (
    COMPETITION,
    DECODE,
    PREFILL,
    SEQUENCE,
    Method,
    cache_bytes,
    has_competition,
    weight_bytes,
)

MOST_SHOWN = 4  # variants in the chart and in a sentence
MOST_LISTED = 5  # in the chart's data and in the competition's table
NOTABLE_ATTENTION = 0.1  # of a step's GPU time


def _rate(rate: Rate) -> str:
    return f"{'an estimated ' if rate.estimated else ''}{number(rate.tokens_per_s)} tokens/s"


def _task(generation: GenerationResults) -> str:
    if not generation.sequences:
        return "Over the competition's fifteen cases"
    shape = generation.sequences[0]
    prompts = f"each of {shape.B} prompts" if shape.B > 1 else "a prompt"
    return f"Adding {counted(shape.new, 'token')} to {prompts} of {shape.T:,}"


def headline(narrator: Narrator) -> str | None:
    generation = GenerationResults(narrator.results)
    if not (narrator.results.generation and generation.ranking):
        return None
    best = generation.ranking[0]
    rate, base = generation.headline_rate(best), generation.of_run(best).headline_rate(BASELINE)
    assert rate
    how = "With a KV cache" if generation.methods[best].has_cache else "By recomputing"
    against = f", and the baseline {_rate(base)}" if base and best != BASELINE else ""
    return f"{how}, {named(best)} generates {_rate(rate)}{against}."


def cache_result(results: Results, variant: str) -> str:
    """Return the result for a heading: the tokens per second, and their gain over recomputing."""
    generation, base = GenerationResults(results).of_run(variant), results.variant(variant).against
    if not (variant in generation.cached and (rate := generation.headline_rate(variant))):
        return ""
    if base in generation.cached or not (plain := generation.headline_rate(base)):
        return _rate(rate)
    about = "about " if rate.estimated or plain.estimated else ""
    return f"{_rate(rate)}, {about}{times(rate.tokens_per_s / plain.tokens_per_s)} the rate of recomputing"


def _rates(generation: GenerationResults, variant: str) -> str | None:
    """Give a variant's rate beside those of what it builds on and of PyTorch."""
    own, base = generation.of_run(variant), generation.results.variant(variant).against
    if not (rate := own.headline_rate(variant)):
        return None
    text = f"{_task(generation)}, {named(variant)} makes {_rate(rate)}"
    if base != variant and (plain := own.headline_rate(base)):
        how = "with a cache of its own" if base in own.cached else "which recomputes the whole text each time"
        if own.pads_to_final_length(base):
            how = "which recomputes the final length at every step"
        text += f", against {_rate(plain)} for {named(base)}, {how}"
    peer = own.peer_for(variant)
    torch = peer and own.headline_rate(peer)
    return sentences(
        f"{text}.", f"{contender_name(peer)} makes {number(torch.tokens_per_s)}." if peer and torch else None
    )


def _shown(generation: GenerationResults, variant: str, most: int = MOST_SHOWN) -> list[str]:
    """Return the variants to show: the baseline, this one, the fastest of each method, and then by speed."""
    ranked = [*generation.ranking, *generation.timed]
    leaders = (next((v for v in ranked if generation.methods[v] is method), "") for method in Method)
    first = [v for v in dict.fromkeys([BASELINE, variant, *leaders, *ranked]) if v in generation.timed]
    return [name for name in generation.timed if name in first[:most]]


def _listed(generation: GenerationResults, shown: Sequence[str]) -> list[str]:
    """Return those variants, and the next fastest."""
    first = [*shown, *_shown(generation, BASELINE, MOST_LISTED)]
    return [name for name in generation.timed if name in first]


def _runner_up(generation: GenerationResults) -> str | None:
    if len(generation.ranking) < 2 or not generation.sequences:
        return None
    best, second = generation.ranking[:2]
    lead = generation.results.generation[SEQUENCE].lead(best, generation.sequences[0], over=second)
    close = lead and lead.verdict != "faster"
    return f"That is too close to call against {named(second)}." if close else None


def _steps_table(generation: GenerationResults, shape: Shape, number_of: int) -> Table:
    header, rows = steps_table(generation, shape)
    contexts = len(generation.planned(DECODE, shape.B))
    fixed = listed(named(variant) for variant in generation.timed if generation.pads_to_final_length(variant))
    task = pretty_shape(shape) if generation.sequences else f"{shape.B}×{shape.T}"
    caption = sentences(
        f"Generation at {task} (batch × prompt{' + new tokens' if generation.sequences else ''}).",
        "A step makes one token for each sequence.",
        bool(generation.results.ceilings)
        and "“Over floor” sets the step at the longest context against the floor of a step with a cache.",
        bool(generation.sequences) and "Tokens/s includes the prompt's time.",
        bool(generation.peers)
        and "PyTorch runs CUDA graphs with no wait between steps, and computes only the last token's logits.",
        fixed
        and f"In {fixed}, `gpt2_forward` keeps one T, so tokens/s is of the final length at every step.",
        shape in generation.sequences and generation.any_estimated([shape]) and ESTIMATED,
    )
    spanners = [("", 2), ("ms", 1), ("ms for a step, by context", contexts), ("", len(header) - 3 - contexts)]
    name, align = "generation" + (f"-{number_of + 1}" if number_of else ""), "ll" + "r" * (len(header) - 2)
    return Table(name, caption, header, rows, align, spanners, [len(generation.methods)], floats=False)


def _stage(profile: Profile, is_prefill: bool) -> str:
    assert profile.shape
    return f"prompt of {profile.shape.T:,}" if is_prefill else f"step at {profile.shape.length:,}"


def _phases_table(generation: GenerationResults, variants: Sequence[str]) -> Table | None:
    def rows_of(variant: str) -> Iterator[list[str]]:
        for phase in (PREFILL, DECODE):
            for profile in generation.profiles(variant, phase):
                matmuls, attention = profile.ms_of(MATMULS), profile.ms_of(ATTENTION_PARTS)
                ms = (matmuls, attention, profile.ms - matmuls - attention, profile.ms, profile.timed_ms)
                yield [
                    _stage(profile, phase == PREFILL),
                    *(number(value) if value else MISSING for value in ms),
                ]

    rows, rules = grouped_rows((variant, rows_of(variant)) for variant in variants)
    header = ["Variant", "Phase", "Matmuls", "Attention", "Others", "All", "Timed"]
    clocks = listed(dict.fromkeys(p.clock for v in variants for p in generation.profiles(v, DECODE)))
    caption = f"Prefill and decode, profiled apart ({clocks}), beside their time without a profiler."
    spanners = [("", 2), ("GPU time in ms", 4), ("ms", 1)]
    return Table("phases", caption, header, rows, "llrrrrr", spanners, rules) if rows else None


def _floor(generation: GenerationResults, variant: str, batch: int) -> str | None:
    long, manifest = generation.planned(DECODE, batch)[-1], generation.results.manifest
    step, floor = generation.timing(variant, DECODE, long), generation.floor_ms(long)
    if not (step and floor):
        return None
    model = manifest.settings.model
    halves = "; in 16 bits the floor would be half" if manifest.record(variant).pass_in_halves else ""
    return (
        f"A step at {long.length:,} tokens takes {times(step.ms / floor)} its floor, the time to read "
        f"{size(weight_bytes(model))} of weights and {size(cache_bytes(long, model))} of cache in "
        f"FP32{halves}."
    )


def _limiter(narrator: Narrator, step: Profile, names: Sequence[str]) -> KernelProblem | None:
    part = step.costliest(names)
    cause = part and limiter_of(part, narrator.results.generation[step.phase])
    return cause if cause and cause.is_main_fault else None


def _where_a_step_goes(narrator: Narrator, generation: GenerationResults, variant: str) -> str | None:
    """Give the main cause of a step's time at the short context, and what the long one adds."""
    if not (steps := generation.profiles(variant, DECODE)):
        return None
    short, long, traced = steps[0], steps[-1], generation.traced_step(variant)
    assert short.shape and long.shape
    group, idle = short.largest_group, idle_share(traced) if traced else 0
    told: list[str | None] = []
    if traced and traced.shape and idle >= KERNEL_BOUND:
        waits = f"the GPU waits for {percent(idle)} of a step, {where_it_waits(traced)}"
        pace = " the host sets the pace:" if idle >= HOST_BOUND else ""
        told.append(f"At {traced.shape.length:,} tokens{pace} {waits}.")
    main = _limiter(narrator, short, GROUPS[group]) if idle < HOST_BOUND else None
    if idle < HOST_BOUND:
        share = f"{percent(short.share_of(group))} of its GPU time is in {group_noun(group)}"
        told += [f"At {short.shape.length:,} tokens, {share}.", held_back(main) if main else None]
    was, now = short.ms_of(ATTENTION_PARTS), long.ms_of(ATTENTION_PARTS)
    if long is not short and was and now:
        told.append(
            f"By {long.shape.length:,} tokens attention goes from {duration(was)} to {duration(now)}, "
            f"{percent(now / long.ms)} of the GPU time @{{decoding-{variant}}}."
        )
        own = _limiter(narrator, long, ATTENTION_PARTS) if now > NOTABLE_ATTENTION * long.ms else None
        if own and not (main and main.topic == own.topic):
            told += [held_back(own, after=main), narrator.repair(own)]
    return sentences(*told)


def _reallocation(generation: GenerationResults, variants: Sequence[str]) -> str:
    return sentences(
        *(
            opening(
                f"{named(loss.variant)} loses {percent(loss.share)} of a sequence at "
                f"{pretty_shape(loss.shape)} where T changes and `gpt2_forward` reallocates its activations."
            )
            for loss in map(generation.reallocation, variants)
            if loss and loss.share >= REALLOCATION_BOUND
        )
    )


def _verification(generation: GenerationResults) -> str | None:
    right = [v for v in generation.methods if (own := generation.checks(v)) and all(c.passed for c in own)]
    wrong = [v for v in generation.methods if any(not check.passed for check in generation.checks(v))]
    checks = [check for variant in right for check in generation.checks(variant)]
    failures = bool(wrong) and f"Cases fail in {listed(map(named, wrong))}, and a failed case has no time."
    if not checks:
        return sentences(failures)
    shapes = {check.shape for check in checks}
    worst = scientific(max(check.rmse or 0 for check in checks))
    return sentences(
        "The logits of the prompt and of each step were compared with a float64 pass over the same "
        f"tokens, in {counted(len(shapes), 'case')}: batches of "
        f"{listed(map(str, sorted({shape.B for shape in shapes})))}, prompts of "
        f"{min(shape.T for shape in shapes):,} to {max(shape.T for shape in shapes):,} tokens, and "
        f"positions up to {max(shape.length for shape in shapes) - 1:,}.",
        any(generation.methods[variant].has_cache for variant in right)
        and "A variant with a cache then began a second sequence after a reset.",
        any(not generation.methods[variant].has_cache for variant in right)
        and "Recomputed steps are independent, so of a long sequence only some were compared.",
        f"The worst RMSE in {listed(map(named, right))} is {worst}.",
        failures,
    )


def _competition(generation: GenerationResults, shown: Sequence[str]) -> list[Block]:
    if not has_competition(generation.asked):
        return []
    peer = generation.peer_for(generation.ranking[0]) if generation.ranking else None
    contenders: list[Contender] = [*shown, *filter(None, [peer])]
    columns: list[Contender] = [*_listed(generation, shown), *filter(None, [peer])]
    header, rows = competition_table(generation, columns, pretty_shape)
    caption = sentences(
        "Tokens/s in the competition's cases, prompt included.",
        generation.any_estimated(COMPETITION, columns) and ESTIMATED,
    )
    scores = [
        f"{_rate(s)} for {named(contender_name(who))}" for who in contenders if (s := generation.score(who))
    ]
    mean = f"The geometric mean of its cases is {listed(scores)}." if scores else None
    table = Table("competition", caption, header, rows, "l" + "r" * len(columns), rule_above=[len(rows) - 1])
    return [Paragraph(sentences(mean, NOT_THE_COURSES), lead="The competition."), *html_only(table)]


def _attention_table(generation: GenerationResults, variant: str) -> Table | None:
    columns = {
        f"at {step.shape.length:,}": part
        for step in generation.profiles(variant, DECODE)
        if step.shape and (part := step.costliest(ATTENTION_PARTS))
    }
    return counters_table(variant, "One layer's attention in a step, by context.", columns, "decoding")


def _account(narrator: Narrator, variant: str, gain: str) -> list[Block]:
    """Return a timed variant's rate and limits. The first such account has the exhibits of all variants."""
    generation = GenerationResults(narrator.results)
    shown, shapes = _shown(generation, variant), detailed_shapes(generation)
    is_first, has_cache = narrator.first_time("generation"), variant in generation.cached
    narrator.first_time(("generation", variant))
    rates = sentences(_rates(generation, variant), gain, is_first and _reallocation(generation, shown))
    limits = has_cache and sentences(
        _floor(generation, variant, shapes[0].B), _where_a_step_goes(narrator, generation, variant)
    )
    if not is_first:
        return present(Paragraph(sentences(rates, limits)))
    contenders: list[Contender] = [*shown, *filter(None, [generation.peer_for(variant)])]
    caption = f"One step for {counted(shapes[0].B, 'sequence')}."
    return present(
        Paragraph(rates),
        context_chart(
            generation, contenders, _listed(generation, shown), shapes[0].B, narrator.palette, caption
        ),
        _attention_table(generation, variant) if has_cache else None,
        Paragraph(limits or ""),
        *html_only(
            *(_steps_table(generation, shape, n) for n, shape in enumerate(shapes)),
            _phases_table(generation, [name for name in shown if name in generation.cached]),
            Paragraph(_verification(generation) or "", lead="How generation was verified."),
        ),
    )


def cache_blocks(narrator: Narrator, variant: str, gain: str) -> list[Block]:
    """Return the body of a cache's subsection. `gain` is the technique's own paragraph."""
    if narrator.results.generation and variant in GenerationResults(narrator.results).cached:
        return _account(narrator, variant, gain)
    return present(Paragraph(gain))


def generation_blocks(narrator: Narrator) -> Content | None:
    """Return what no cache's subsection has told. Stacks are left to the section on combinations."""
    results, generation = narrator.results, GenerationResults(narrator.results)
    if not (results.generation and generation.methods):
        return None
    if not generation.timed:
        return [Paragraph(sentences("No variant has a time for generation.", _verification(generation)))]
    best = (generation.ranking or generation.timed)[0]
    blocks: list[Block] = []
    told_elsewhere = narrator.is_final and len(results.variant(best).overlays) > 1
    if ("generation", best) not in narrator.told and not (told_elsewhere and "generation" in narrator.told):
        blocks = _account(narrator, best, _runner_up(generation) or "")
    blocks += _competition(generation, _shown(generation, best))
    return blocks if blocks or narrator.notes.text("generation") else None
