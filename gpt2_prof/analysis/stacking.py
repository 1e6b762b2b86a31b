"""How a run's overlays combine: the measured stacks as steps, and the overlays that exclude each other."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpt2_prof.analysis.profile import Profile
from gpt2_prof.analysis.results import Results
from gpt2_prof.core import BASELINE, MODEL, Shape
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import listed
from gpt2_prof.ops import FUSED, OP_OF_PART, OPS, PARTS, replaced_by
from gpt2_prof.workspace.sources import same_code

TRACE_NOISE = 1.05  # an unchanged op's time differs by up to this factor between two traces
IDLE_NOISE = 0.05  # of a pass


def final_variant(results: Results) -> str | None:
    """Return the variant with the fastest pass. One that adds the cache must be clearly the fastest."""
    shape = results.shapes[-1] if results.shapes else None
    ranking = results.ranking(shape)
    plain = next((variant for variant in ranking if not results.adds_cache(variant)), None)
    lead = results.lead(ranking[0], shape, over=plain) if plain else None
    clear = plain is None or (lead and lead.verdict == "faster" and lead.ratio > 1.05)
    return next(iter(ranking), None) if clear else plain


def parts_in(files: Collection[str]) -> list[str]:
    """Return the parts whose time these files can change. Attention's header can change the softmax's."""
    if MODEL in files or not any(op.header in files for op in OPS.values()):
        return list(PARTS)
    return [name for name, op in OP_OF_PART.items() if op.header in files or PARTS[name].header in files]


def fuses_ops(results: Results, variant: str) -> bool:
    """Return whether some launches do the work of several ops, so its time can't be divided by header."""
    return any(
        replaced_by(name) or name in FUSED
        for profile in results.main_profiles(variant)
        for name in profile.parts
    )


def _failed_checks(results: Results, variant: str) -> list[str]:
    """Return the failed steps of a stack that the run chose, which answers to no rule."""
    record = results.manifest.record(variant)
    return [step for step in record.failed_steps if step != "rules"] if record.automatic else []


def failing_parts(results: Results, variant: str) -> list[str]:
    """Return the faulty variants within a failed stack of the run's choosing. A race may fail any check."""
    if not _failed_checks(results, variant):
        return []
    faulty = set(results.variants) - set(results.sound)
    overlays = [name for name in results.variant(variant).overlays if name in faulty]
    return overlays or ([BASELINE] if BASELINE in faulty else [])


def new_failures(results: Results, variant: str) -> list[str]:
    """Return the steps that a stack of the run's choosing fails, if none of its parts has a fault."""
    return [] if failing_parts(results, variant) else _failed_checks(results, variant)


def have_same_file(results: Results, first: str, second: str, file: str) -> bool:
    """Return whether two variants have the same code in a file, as far as the run has kept it."""
    hashes = [results.manifest.record(name).files.get(file) for name in (first, second)]
    one, other = (results.sources[name].texts.get(file) for name in (first, second))
    return hashes[0] == hashes[1] or bool(one and other and same_code(one, other))


def lost_files(results: Results, stack: str) -> list[tuple[str, str, str]]:
    """Return the hidden files whose code differs from the stack's."""
    return [
        (file, lower, upper)
        for file, lower, upper in results.hidden_files(stack)
        if not have_same_file(results, lower, stack, file)
    ]


class IdleFile(NamedTuple):
    """A file of an overlay's that a stack has, but of which it launches no kernel."""

    overlay: str
    file: str
    kernels: list[str]  # that the overlay launches alone

    @property
    def problem(self) -> str:
        return f"does not run {self.overlay}'s {listed(f'`{name}`' for name in self.kernels)}"


def _traced_kernels(results: Results, variant: str, shapes: Collection[Shape | None]) -> dict[str, list[str]]:
    """Return the names of the kernels that a variant's traces show, by the file that defines them."""
    parts = (part for shape in shapes for part in results.profiles[variant, shape].parts.values())
    names = sorted({config.kernel for part in parts for config in part.signature})
    places = {name: place for name in names if (place := results.sources[variant].code.definition(name))}
    return grouped(places, lambda name: places[name].file)


def idle_files(results: Results, stack: str) -> list[IdleFile]:
    """Return what the traces show a stack to lose, such as a softmax that its attention does not call."""
    overlays, found = results.variant(stack).overlays, []
    traced = {key for key, profile in results.profiles.items() if profile.whole_pass}
    for overlay in overlays if len(overlays) > 1 else ():
        if not (shapes := [s for s in results.shapes if {(overlay, s), (stack, s)} <= traced]):
            continue
        alone, stacked = (_traced_kernels(results, name, shapes) for name in (overlay, stack))
        kept = (
            file
            for file in results.manifest.record(overlay).changed
            if have_same_file(results, overlay, stack, file)
        )
        found += [
            IdleFile(overlay, file, alone[file]) for file in kept if file in alone and file not in stacked
        ]
    return found


@dataclass(frozen=True)
class Saving:
    """GPU time in the parts that a step can change."""

    before_ms: float
    after_ms: float

    @property
    def ms(self) -> float:
        return self.before_ms - self.after_ms

    @property
    def is_clear(self) -> bool:
        """Whether the difference exceeds the noise of the two traces."""
        return abs(self.ms) > (TRACE_NOISE - 1) * self.before_ms


@dataclass(frozen=True)
class StackStep:
    """A variant, set against the largest measured one that it contains."""

    results: Results
    before: str
    after: str

    @property
    def added(self) -> list[str]:
        had = self.results.variant(self.before).overlays
        return [name for name in self.results.variant(self.after).overlays if name not in had]

    @property
    def alone(self) -> str | None:
        """The variant with just the added overlays."""
        return name if (name := "+".join(self.added)) in self.results.variants else None

    @property
    def brings_cache(self) -> bool:
        return self.results.adds_cache(self.after) and not self.results.adds_cache(self.before)

    @property
    def newly_hidden(self) -> list[tuple[str, str, str]]:
        known = {hidden[:2] for hidden in lost_files(self.results, self.before)}
        return [hidden for hidden in lost_files(self.results, self.after) if hidden[:2] not in known]

    @property
    def newly_idle(self) -> list[IdleFile]:
        known = idle_files(self.results, self.before)
        return [idle for idle in idle_files(self.results, self.after) if idle not in known]

    @property
    def parts(self) -> list[str]:
        old, new = (self.results.manifest.record(name).files for name in (self.before, self.after))
        fused = any(fuses_ops(self.results, name) for name in (self.before, self.after))
        return list(PARTS) if fused else parts_in([file for file in new if old.get(file) != new[file]])

    def profiles(self, shape: Shape | None, alone: bool = False) -> tuple[Profile, Profile] | None:
        traced = {profile.variant for profile in self.results.profiles_at(shape)}
        before, after = (BASELINE, self.alone or "") if alone else (self.before, self.after)
        return self.results.compare(after, shape, before).profiles if {before, after} <= traced else None

    def saving(self, shape: Shape | None, alone: bool = False) -> Saving | None:
        pair = self.profiles(shape, alone)
        return Saving(*(profile.ms_of(self.parts) for profile in pair)) if pair else None

    def gains_by_idling_less(self, shape: Shape | None) -> bool:
        """Return whether most of the saving lies between the kernels, as when host calls are dropped."""
        if not (pair := self.profiles(shape)):
            return False
        saved, idle = pair[0].pass_ms - pair[1].pass_ms, pair[0].idle_ms - pair[1].idle_ms
        return saved > 0 and idle > max(saved / 2, IDLE_NOISE * pair[0].pass_ms)


def step_to(results: Results, variant: str) -> StackStep | None:
    """Return the step from the largest variant inside it: the one that it was built on, or the fastest."""
    own, shape = results.variant(variant), results.shapes[-1]

    def rank(name: str) -> tuple[int, bool, float]:
        return -len(results.variant(name).overlays), name != own.against, results.timings[name, shape].ms

    timed = (name for name in results.variants if results.speedup(variant, shape, over=name))
    inside = [name for name in timed if set(results.variant(name).overlays) < set(own.overlays)]
    return StackStep(results, min(inside, key=rank), variant) if inside else None


def stacks_of(results: Results) -> list[str]:
    return [name for name in results.variants if len(results.variant(name).overlays) > 1]


def path_to(results: Results, variant: str) -> list[StackStep]:
    """Return the steps from the baseline to a variant, as far as the run holds them."""
    path: list[StackStep] = []
    while step := step_to(results, path[0].before if path else variant):
        path.insert(0, step)
    return path


def main_path(results: Results) -> list[StackStep]:
    """Return the steps to the final kernels, and on to the stack that adds the cache to them."""
    if not (results.timings and (final := final_variant(results))):
        return []
    later = filter(None, (step_to(results, stack) for stack in stacks_of(results)))
    cache = [step for step in later if step.before == final and step.brings_cache]
    return path_to(results, final) + cache[:1]


def rivals(results: Results) -> dict[str, Sequence[str]]:
    """Return the single overlays that have different versions of a file, by file."""
    singles = [record for record in results.manifest.variants if len(record.variant.overlays) == 1]
    shared = {MODEL, *(op.header for op in OPS.values())}
    owners = {
        file: [other for other in singles if file in other.changed]
        for record in singles
        for file in record.changed
    }
    return {
        file: [record.name for record in own]
        for file, own in owners.items()
        if file in shared and not all(have_same_file(results, own[0].name, other.name, file) for other in own)
    }
