"""A sweep in sentences, for the terminal and the final report alike."""

import re

from gpt2_prof.analysis.sweeps import Outcome, occupancy_of
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.units import duration, percent, times
from gpt2_prof.core.words import capital, counted, first_few, listed, named, pretty_shape, sentences
from gpt2_prof.exports.kernel_names import short_name
from gpt2_prof.runs.manifest import SANITIZERS
from gpt2_prof.runs.sweeps import Configuration, Fate, Sweep

DROPPED = {
    Fate.UNCOMPILABLE: ("does not compile", "do not compile"),
    Fate.UNLAUNCHABLE: ("does not launch", "do not launch"),
    Fate.CRASHES: ("crashes", "crash"),
    Fate.HANGS: ("hangs", "hang"),
    Fate.WRONG: ("is wrong", "are wrong"),
    Fate.UNSAFE: ("fails a sanitizer", "fail a sanitizer"),
}


def _label(config: Configuration) -> str:
    return f"`{config.label}`" if config.values else "the source as written"


def _some(configurations: list[Configuration], most: int = 3) -> str:
    labels, more = list(map(_label, configurations[:most])), len(configurations) - most
    return listed([*labels, f"{more} more"] if more > 0 else labels)


def what_was_swept(sweep: Sweep) -> str:
    settings = listed(f"`{swept.name}` over {listed(swept.values)}" for swept in sweep.parameters)
    kept = f", keeping {listed(f'`{text}`' for text in sweep.constraints)}" if sweep.constraints else ""
    subject = f"the {listed(sweep.ops)} calls of a pass, each timed alone" if sweep.ops else "a whole pass"
    clock = "the host's clock" if sweep.by_host else "the GPU's clock with a cold L2"
    return (
        f"In {named(sweep.variant)}, the sweep varied {settings}{kept}. "
        f"Of {counted(len(sweep.configurations), 'configuration')}, the source as written among them, "
        f"{len(sweep.timed)} passed verification, and only those were timed. A time is that of {subject}, at "
        f"{pretty_shape(sweep.shape)} on {sweep.gpu}, by {clock}."
    )


def _against_the_source(outcome: Outcome) -> str:
    written = outcome.as_written
    if written is outcome.winner:
        return f"{_label(written)} is the source as written." if written.values else ""
    source = f"the source as written (`{written.label}`)" if written.values else "the source as written"
    if not written.timing:
        return f"{capital(source)} {DROPPED[written.fate][0]}."
    if written in outcome.tied:
        return f"So nothing is gained over {source}."
    return (
        f"It is {times(outcome.over(written).ratio)} faster than {source}, at {duration(written.timing.ms)}."
    )


def verdict(sweep: Sweep) -> str:
    if not (outcome := Outcome.of(sweep)):
        return (
            "No configuration is right, so there is no winner." if sweep.finished else "It is not finished."
        )
    winner, time = _label(outcome.winner), duration(outcome.timing.ms)
    if outcome.tied:
        first = (
            f"There is no single winner: {winner}, at {time}, is not clearly faster than "
            f"{_some(outcome.tied)}."
        )
    elif outcome.others:
        lead = times(outcome.over(outcome.others[0]).ratio)
        first = f"The fastest is {winner}, at {time}, which is {lead} faster than the next."
    else:
        first = f"Only {winner} is right, and takes {time}."
    rounds = outcome.winner.precision != "fp32" and outcome.as_written.precision == "fp32"
    return sentences(
        first,
        _against_the_source(outcome),
        rounds
        and bool(outcome.as_written.timing)
        and "But it may round to TF32 or FP16, which the source as written does not.",
    )


def _effects(outcome: Outcome) -> str:
    clear = [effect for effect in outcome.effects if effect.speedup.verdict == "faster"]
    idle = [f"`{effect.name}`" for effect in outcome.effects if effect not in clear]
    costs = [f"with `{name}={value}` is {times(speedup.ratio)} slower" for name, value, speedup in clear[:4]]
    rest = (f"the best {cost}" for cost in costs[1:])
    return sentences(
        bool(clear) and listed([f"The best configuration {costs[0]} than the fastest", *rest]) + ".",
        bool(idle) and f"At its best, no value of {listed(idle, 'or')} is clearly slower than the fastest.",
    )


def occupancy(outcome: Outcome) -> str | None:
    winner, fullest = outcome.winner, outcome.fullest
    own, most = (config and occupancy_of(config, outcome.sweep) for config in (winner, fullest))
    if not (winner.kernel and own and own.exact):
        return None
    limit = f", limited by {own.limit}" if own.share < 1 else ""
    there = f"With {_label(winner)}" if outcome.tied else "In the fastest"
    needs = (
        f"{there}, `{winner.kernel.kernel}` takes {counted(winner.kernel.registers, 'register')} "
        f"a thread, and can reach {percent(own.share)} occupancy{limit}."
    )
    if not (fullest and most) or fullest in outcome.tied:
        return needs
    if fullest is winner:
        return f"{needs} No configuration that works allows more."
    return (
        f"{needs} More occupancy does not win here: {_label(fullest)} allows {percent(most.share)}, and is "
        f"{times(outcome.over(fullest).ratio)} slower."
    )


def _spills(outcome: Outcome) -> str | None:
    if not (spilling := outcome.spilling):
        return None
    best = spilling[0]
    if best is outcome.winner or best in outcome.tied:
        return f"{_label(best)} spills registers, yet nothing is faster."
    which = "which is" if len(spilling) == 1 else "the best of which is"
    return f"Registers spill in {_some(spilling, 2)}, {which} {times(outcome.over(best).ratio)} slower."


def explanation(sweep: Sweep) -> str:
    outcome = Outcome.of(sweep)
    return sentences(_effects(outcome), occupancy(outcome), _spills(outcome)) if outcome else ""


def _reason(config: Configuration) -> str:
    """Return why it was dropped. The compiler's own error is stored, and may have a mangled name."""
    if config.fate is not Fate.UNCOMPILABLE:
        return config.reason
    error = config.reason.removeprefix("ptxas error : ")
    return re.sub(r"\b_Z\w+", lambda symbol: short_name(symbol[0]), error)


def dropped(sweep: Sweep) -> list[str]:
    """Return a line for each way of failing, with the first such configuration's reason."""
    lines, by_fate = [], grouped(sweep.configurations, lambda config: config.fate)
    for fate, (singular, plural) in DROPPED.items():
        if own := by_fate[fate]:
            verb = f"{singular}:" if len(own) == 1 else f"{plural}. The first:"
            lines.append(f"{capital(_some(own))} {verb} {_reason(own[0])}.")
    return lines


def _winners_checks(sweep: Sweep) -> str | None:
    if not (outcome := Outcome.of(sweep)):
        return None
    if not (checks := outcome.winner.checks):
        if any(config.checks for config in sweep.configurations):
            return (
                "The faster ones failed their full checks in turn, so the winner had none, and may fail too."
            )
        return "No configuration was run under the sanitizers."
    passed = [tool for tool in SANITIZERS if tool in checks and checks[tool].state == "passed"]
    lost = [tool for tool in SANITIZERS if tool not in passed]
    missed = list(dict.fromkeys(name for step in checks.values() for name in step.missed_kernels or ()))
    return sentences(
        f"Only the winner was verified at {counted(checks['verify'].scanned_shapes or 0, 'more shape')}"
        + (f", and passed {listed(passed)}." if passed else "."),
        bool(lost) and f"There is no verdict from {listed(lost)}: {checks[lost[0]].detail}.",
        bool(missed) and f"These checks did not all reach {first_few(missed)}.",
    )


def method(sweep: Sweep) -> str:
    again = sum(bool(config.again) for config in sweep.configurations)
    rounding = [config for config in sweep.timed if config.precision != "fp32"]
    mixed = 0 < len(rounding) < len(sweep.timed)
    return sentences(
        bool(again)
        and f"Three new processes timed {counted(again, 'configuration')} again, to choose the winner.",
        mixed and f"Unlike the others, {_some(rounding)} may round to ten bits, and had looser limits.",
        _winners_checks(sweep),
        *(f"{remark}." for remark in sweep.remarks),
    )


def next_step(sweep: Sweep) -> str | None:
    outcome = Outcome.of(sweep)
    if not outcome or outcome.as_written in (outcome.winner, *outcome.tied):
        return None
    values = outcome.winner.values
    edits = (
        f"{swept.name} to {values[swept.name]} ({first_few(swept.places) or 'with a #define'})"
        for swept in sweep.parameters
        if values[swept.name] != outcome.as_written.values.get(swept.name)
    )
    ops = "".join(f" --op {op}" for op in sweep.ops)
    command = f"gpt2prof run {sweep.variant}{ops} --shape {sweep.shape}"
    return f"Next: set {listed(edits)}, then `{command}`."
