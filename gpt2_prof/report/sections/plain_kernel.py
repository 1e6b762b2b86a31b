"""A second yardstick for kernels that replace cuBLAS: a plain hand-written one that the run also holds."""

from collections.abc import Iterator
from operator import attrgetter

from gpt2_prof.analysis.design import design_of
from gpt2_prof.analysis.profile import PartProfile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core.metrics import ratio
from gpt2_prof.core.units import duration, times
from gpt2_prof.core.words import listed, named
from gpt2_prof.ops import noun
from gpt2_prof.report.sections.effect import Effect, KernelTimes
from gpt2_prof.techniques.reasons import MUCH
from gpt2_prof.techniques.technique import with_counters


def _is_plain(results: Results, part: PartProfile) -> bool:
    """Return whether it is right, prints nothing, and computes one output in each thread."""
    facts = results.manifest.record(part.variant).kernels.get(part.main.kernel)
    if part.wrong or part.in_library or part.tensor or (facts and facts.prints):
        return False
    design = design_of(results, part)
    return bool(design and design.output and design.output.of_thread == (1, 1))


def _plain_times(effect: Effect, own: KernelTimes) -> Iterator[KernelTimes]:
    """A pass that is wrong elsewhere may lend its right kernels."""
    results = effect.results
    for profile in results.own_run(effect.variant).all_profiles_at(own.shape):
        if profile.variant not in results.variants or not results.comparable(profile, own.change.after):
            continue
        pairs = [(old, new) for _, new in own.pairs if (old := profile.counterpart(new))]
        is_whole = len(pairs) == len(own.pairs) and not profile.overlaps
        if is_whole and all(_is_plain(results, old) for old, _ in pairs):
            yield KernelTimes(own.change, pairs)


def _savings(plain: KernelTimes) -> str:
    for _, before, new, after in with_counters(plain.pairs)[:1]:
        counts = {
            "global loads": ratio(before.requests(), after.requests()),
            "instructions": ratio(before.instructions, after.instructions),
        }
        if fewer := listed(f"{times(by)} fewer {what}" for what, by in counts.items() if by and by > MUCH):
            return f": {noun(new.name)} needs {fewer}"
    return ""


def against_plain_kernel(effect: Effect) -> str | None:
    """Give the gain over the fastest plain kernel, where the basis's library hides it."""
    own = effect.kernels[-1] if effect.kernels else None
    if not own or not own.was_library or own.direction > 0:
        return None
    plain = min(_plain_times(effect, own), key=attrgetter("before_ms"), default=None)
    if not plain or plain.direction < 1:
        return None
    old = plain.pairs[0][0]
    is_tiled = bool(old.counters and old.counters.shared_wavefronts)
    rival = f"{named(old.variant)}'s {'shared-memory' if is_tiled else 'plain'} kernel"
    if effect.narrator.first_time(("plain kernel", old.variant)):
        rival += f" with one output a thread ({duration(plain.before_ms)})"
    subject = f"{own.subject.words} {'are' if own.subject.is_plural else 'is'}"
    return f"Against {rival}, {subject} {times(plain.ratio)} faster{_savings(plain)}."
