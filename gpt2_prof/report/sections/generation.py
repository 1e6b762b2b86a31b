"""The section on generating text: rates, the step against its context, and what sets the pace."""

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
)
from gpt2_prof.analysis.profile import Profile
from gpt2_prof.core import BASELINE, Shape, Speedup
from gpt2_prof.core.units import MISSING, duration, number, percent, scientific, size, times
from gpt2_prof.core.words import (
    counted,
    faster_or_slower_than,
    listed,
    named,
    opening,
    pretty_shape,
    sentences,
)
from gpt2_prof.diagnoses.time_lost import limiter_of
from gpt2_prof.ops import GROUPS, MATMULS, group_noun
from gpt2_prof.report.blocks import Block, Content, Paragraph, Table, grouped_rows
from gpt2_prof.report.charts.generation import context_chart
from gpt2_prof.report.generation_tables import (
    ESTIMATED,
    NOT_THE_COURSES,
    competition_table,
    contender_name,
    detailed_shapes,
    steps_table,
)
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

MOST_SHOWN = 5  # variants in the chart and in the competition's table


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
    own = generation.of_run(best)
    rate, base = generation.headline_rate(best), own.headline_rate(BASELINE)
    assert rate
    how = "with a KV cache" if generation.methods[best].has_cache else "by recomputing"
    against = f", against {_rate(base)} for the baseline" if base and best != BASELINE else ""
    if against and generation.pads_to_final_length(BASELINE):
        against += ", which recomputes the final length at every step"
    peer = own.peer_for(best)
    torch = peer and own.headline_rate(peer)
    beside = (
        f"; {contender_name(peer)} with a static cache makes {number(torch.tokens_per_s)}"
        if peer and torch
        else ""
    )
    return f"{_task(generation)}, {named(best)} makes {_rate(rate)} {how}{against}{beside}."


def _shown(generation: GenerationResults) -> list[str]:
    """Return the variants to show: the baseline, the fastest of each method, and the rest by speed."""
    ranked = [*generation.ranking, *generation.timed]
    leaders = (next((v for v in ranked if generation.methods[v] is method), "") for method in Method)
    first = [v for v in dict.fromkeys([BASELINE, *leaders, *ranked]) if v in generation.timed][:MOST_SHOWN]
    return [variant for variant in generation.timed if variant in first]


def _runner_up(generation: GenerationResults) -> str | None:
    if len(generation.ranking) < 2 or not generation.sequences:
        return None
    best, second = generation.ranking[:2]
    lead = generation.results.generation[SEQUENCE].lead(best, generation.sequences[0], over=second)
    close = lead and lead.verdict != "faster"
    return f"That is too close to call against {named(second)}." if close else None


def _fixed_length(generation: GenerationResults) -> str | None:
    fixed = [named(variant) for variant in generation.timed if generation.pads_to_final_length(variant)]
    return (
        f"In {listed(fixed)}, `gpt2_forward` keeps the T of its first call. That forces the final length on "
        "every step and lowers the tokens/s; the table's single steps are timed at their true lengths."
        if fixed
        else None
    )


def _steps_table(generation: GenerationResults, shape: Shape, number_of: int) -> Table:
    header, rows = steps_table(generation, shape)
    contexts = len(generation.planned(DECODE, shape.B))
    task = pretty_shape(shape) if generation.sequences else f"{shape.B}×{shape.T}"
    caption = sentences(
        f"Generation at {task} (batch × prompt{' + new tokens' if generation.sequences else ''}).",
        "A step makes one token for each sequence.",
        bool(generation.results.ceilings)
        and "“Over floor” sets the step at the longest context against the floor of a step with a cache.",
        bool(generation.sequences) and "Tokens/s includes the prompt's time.",
        bool(generation.peers)
        and "PyTorch runs CUDA graphs with no wait between steps, and computes only the last token's logits.",
        shape in generation.sequences and generation.any_estimated([shape]) and ESTIMATED,
    )
    spanners = [("", 2), ("ms", 1), ("ms for a step, by context", contexts), ("", len(header) - 3 - contexts)]
    name, align = "generation" + (f"-{number_of + 1}" if number_of else ""), "ll" + "r" * (len(header) - 2)
    return Table(name, caption, header, rows, align, spanners, [len(generation.methods)], floats=False)


def _growth(generation: GenerationResults, variant: str, contexts: Sequence[Shape]) -> str | None:
    short, long = (generation.timing(variant, DECODE, context) for context in (contexts[0], contexts[-1]))
    return (
        f"{named(variant)}'s step goes from {duration(short.ms)} to {duration(long.ms)}"
        if short and long
        else None
    )


def _context(generation: GenerationResults, batch: int) -> str | None:
    contexts, model = generation.planned(DECODE, batch), generation.results.manifest.settings.model
    ranked = [*generation.ranking, *generation.timed]
    cached = next((variant for variant in ranked if variant in generation.cached), None)
    plain = next(
        (v for v in (BASELINE, *ranked) if v in generation.timed and v not in generation.cached), None
    )
    long, told = contexts[-1], []
    if len(contexts) > 1:
        span = f"from {contexts[0].length:,} to {long.length:,} tokens"
        if growth := plain and _growth(generation, plain, contexts):
            told.append(
                f"Recomputing repeats every earlier token: as the context grows {span}, {growth} @{{decode}}."
            )
        if growth := cached and _growth(generation, cached, contexts):
            where = "" if told else f" as the context grows {span} @{{decode}}"
            told.append(f"With a cache only attention has more to do, and {growth}{where}.")
    best = cached or ranked[0]
    step, floor = generation.timing(best, DECODE, long), generation.floor_ms(long)
    if step and floor:
        told.append(
            f"At {long.length:,} tokens a step in FP32 must read {size(weight_bytes(model))} of weights and "
            f"{size(cache_bytes(long, model))} of cache, which takes {duration(floor)} at DRAM's ceiling; "
            f"{named(best)} takes {times(step.ms / floor)} that."
        )
        if generation.results.manifest.record(best).pass_in_halves:
            told.append(
                "It multiplies in 16 bits. With weights and cache stored so, the floor would be half."
            )
    own = generation.of_run(best)
    if step and (peer := own.peer_for(best)) and (theirs := own.timing(peer, DECODE, long)):
        speed = Speedup.of(theirs, own.timing(best, DECODE, long) or step)
        told.append(f"Its step there is {faster_or_slower_than(speed)} that of {contender_name(peer)}.")
    return sentences(*told)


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


def _limit(narrator: Narrator, profile: Profile, names: Sequence[str]) -> str | None:
    part = profile.costliest(names)
    cause = part and limiter_of(part, narrator.results.generation[profile.phase])
    if not (cause and cause.is_main_fault and narrator.tell(cause)):
        return None
    return narrator.diagnosis(cause)


def _phases(narrator: Narrator, generation: GenerationResults, variant: str) -> str | None:
    """Say where a cached step's time goes at the short context, and what the long one adds."""
    if not (steps := generation.profiles(variant, DECODE)):
        return None
    short, long = steps[0], steps[-1]
    assert short.shape and long.shape
    group = short.largest_group
    told = [
        f"In {variant}, a step at {short.shape.length:,} tokens spends {percent(short.share_of(group))} of "
        f"its GPU time in {group_noun(group)} @{{phases}}.",
        _limit(narrator, short, GROUPS[group]),
    ]
    was, now = short.ms_of(ATTENTION_PARTS), long.ms_of(ATTENTION_PARTS)
    if long is not short and was and now:
        told.append(
            f"At {long.shape.length:,} tokens attention has gone from {duration(was)} to {duration(now)}, "
            f"which is {percent(now / long.ms)} of the GPU time."
        )
        if narrator.first_time(("decode attention", *(part.main for part in long.among(ATTENTION_PARTS)))):
            told.append(_limit(narrator, long, ATTENTION_PARTS))
    return sentences(*told)


def where_it_waits(step: Profile) -> str:
    assert step.timeline
    for work in step.host_work:
        if step.idle_ms_in(work) > 0.5 * idle_share(step) * step.pass_ms:
            return f"mostly around {work.count:,} `{work.call}` calls"
    return f"between {len(step.timeline.launches):,} launches"


def _host(generation: GenerationResults, variants: Sequence[str]) -> list[str]:
    steps = [step for variant in variants if (step := generation.traced_step(variant))]
    if not (steps and steps[0].shape):
        return []
    told = [f"This is judged at {steps[0].shape.length:,} tokens, where the host matters most."]
    told += [
        f"The host sets the pace in {named(step.variant)}: the GPU works for {duration(step.busy_ms)} "
        f"of a {duration(step.pass_ms)} step, and waits {where_it_waits(step)}."
        for step in steps
        if idle_share(step) >= HOST_BOUND
    ]
    if partly := [step for step in steps if KERNEL_BOUND <= idle_share(step) < HOST_BOUND]:
        shares = listed(f"{percent(idle_share(step))} of a step in {named(step.variant)}" for step in partly)
        told.append(f"The GPU waits for the host for {shares}.")
    if busy := [step for step in steps if idle_share(step) < KERNEL_BOUND]:
        least = percent(1 - max(map(idle_share, busy)))
        whose = listed(named(step.variant) for step in busy)
        bound = "at least " if len(busy) > 1 else ""
        told.append(f"The kernels set the pace in {whose}: the GPU works for {bound}{least} of a step.")
    return told


def _reallocation(generation: GenerationResults, variants: Sequence[str]) -> list[str]:
    told = [
        opening(
            f"{named(loss.variant)} loses {duration(loss.ms)} of a sequence at {pretty_shape(loss.shape)} "
            f"({percent(loss.share)}) in the steps where T changes and `gpt2_forward` reallocates its "
            f"activations{', so that sets its pace' if loss.share >= 0.5 else ''}."
        )
        for loss in map(generation.reallocation, variants)
        if loss and loss.share >= REALLOCATION_BOUND
    ]
    return [*told, "Allocating once for the largest T would save that."] if told else []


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
    header, rows = competition_table(generation, contenders, pretty_shape)
    caption = sentences(
        "Tokens/s in the competition's cases, prompt included.",
        generation.any_estimated(COMPETITION, contenders) and ESTIMATED,
    )
    scores = [
        f"{_rate(s)} for {named(contender_name(who))}" for who in contenders if (s := generation.score(who))
    ]
    mean = f"The geometric mean is {listed(scores)} @{{competition}}." if scores else None
    return [
        Paragraph(sentences(mean, NOT_THE_COURSES), lead="The competition."),
        Table("competition", caption, header, rows, "l" + "r" * len(contenders), rule_above=[len(rows) - 1]),
    ]


def generation_blocks(narrator: Narrator) -> Content | None:
    generation = GenerationResults(narrator.results)
    if not (narrator.results.generation and generation.methods):
        return None
    verified = Paragraph(_verification(generation) or "", lead="How it was verified.")
    if not generation.timed:
        return [Paragraph("No variant has a time for generation."), verified]
    shown, shapes = _shown(generation), detailed_shapes(generation)
    cached = [variant for variant in shown if variant in generation.cached]
    peer = generation.peer_for((generation.ranking or shown)[0])
    caption = f"A decode step for {counted(shapes[0].B, 'sequence')}, with its time at the longest context."
    return [
        Paragraph(sentences(headline(narrator), _runner_up(generation), _fixed_length(generation))),
        *(_steps_table(generation, shape, n) for n, shape in enumerate(shapes)),
        Paragraph(_context(generation, shapes[0].B) or "", lead="A step against its context."),
        context_chart(generation, [*shown, *filter(None, [peer])], shapes[0].B, narrator.palette, caption),
        Paragraph(sentences(*(_phases(narrator, generation, v) for v in cached)), lead="Prefill and decode."),
        _phases_table(generation, cached),
        Paragraph(
            sentences(*_host(generation, shown), *_reallocation(generation, shown)), "What sets the pace."
        ),
        *_competition(generation, shown),
        verified,
    ]
