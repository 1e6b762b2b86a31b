"""A comparison in words: its speedup and what that includes, or why none is given."""

from collections.abc import Iterator, Sequence

from gpt2_prof.analysis.comparison import Comparison, Obstacle, Side
from gpt2_prof.core import BASELINE
from gpt2_prof.core.words import faster_or_slower, listed, named, pretty_shape
from gpt2_prof.techniques.effects import time_ratio

REMEDIES = {
    Obstacle.GPUS: "profile both on one GPU",
    Obstacle.SHAPES: "profile both at one shape, and give `import` that `--shape`",
    Obstacle.CLOCKS: "import the same profiler's export of both",
    Obstacle.PASSES: "import a profile of at least one whole pass of each, from the encoder to the logits",
}


def names_of(comparison: Comparison, sides: Sequence[Side] | None = None) -> list[str]:
    """Return what a sentence calls these sides, or by default both."""
    runs = {id(comparison.before): "the first run", id(comparison.after): "the second run"}
    chosen = comparison.sides if sides is None else sides
    return [named(side.variant) if comparison.in_one_run else runs[id(side)] for side in chosen]


def _reason(comparison: Comparison, obstacle: Obstacle) -> str:
    def names(sides: Sequence[Side]) -> str:
        return listed(names_of(comparison, sides))

    first, second = names_of(comparison)
    shapes = [pretty_shape(side.shape) if side.shape else "an unknown shape" for side in comparison.sides]
    clocks = [side.profile and side.profile.clock for side in comparison.sides]
    partial = [side for side in comparison.sides if side.profile and not side.profile.whole_pass]
    unused, beyond = names(comparison.not_in_pass), names(comparison.with_other_files)
    passes = f"the profile of {names(partial)} shows no whole pass, so the two may cover different work"
    if len(partial) == 2:
        passes = "neither profile shows a whole pass, and their numbers of launches differ"
    return {
        Obstacle.UNMEASURED: f"the pass of {names(comparison.unmeasured)} is wrong or was not measured",
        Obstacle.SEPARATE_RUNS: "no one run measured both",
        Obstacle.NOT_IN_PASS: f"a forward pass does not use the optimization of {unused}",
        Obstacle.OTHER_FILES: f"the two differ in more files than {beyond} changed",
        Obstacle.GPUS: "the profiles are not known to come from one GPU",
        Obstacle.SHAPES: f"{first} was profiled at {shapes[0]} and {second} at {shapes[1]}",
        Obstacle.CLOCKS: f"the times of {first} are {clocks[0]}'s and those of {second} are {clocks[1]}'s",
        Obstacle.PASSES: passes,
    }[obstacle]


def reasons(comparison: Comparison, obstacles: Sequence[Obstacle] = ()) -> str:
    """Return these obstacles, or by default all that it has, as a clause that follows "because"."""
    return ", and ".join(_reason(comparison, obstacle) for obstacle in obstacles or comparison.obstacles)


def why_no_speedup(comparison: Comparison) -> str:
    return f"No speedup is given, because {reasons(comparison)}."


def remedy(comparison: Comparison) -> str:
    """Return what would let two profiles be set against each other."""
    return listed(REMEDIES[obstacle] for obstacle in comparison.mismatches)


def verdict(comparison: Comparison) -> str | None:
    """Return how the second side fares, such as `1.54× faster`, if a speedup is given."""
    if speedup := comparison.speedup:
        estimated = any(side.estimated for side in comparison.sides)
        return faster_or_slower(speedup) + (" by an estimate" if estimated else "")
    return f"{time_ratio(ratio, 1)} by GPU time" if (ratio := comparison.gpu_speedup) else None


def remarks(comparison: Comparison) -> Iterator[str]:
    """Yield what a reader must know before quoting the speedup of one variant's pass over another's."""
    names = [side.variant for side in comparison.sides]
    unused = [side.variant for side in comparison.not_in_pass]  # the reason for no speedup names these
    for side in comparison.sides:
        variant = side.record.variant
        if side.results.adds_cache(side.variant) and side.variant not in unused:
            yield f"The KV cache of {side.variant} is off in a forward pass."
        if len(variant.overlays) == 1 and variant.against not in (BASELINE, *names):
            yield f"The time of {side.variant} includes what it takes over from {variant.against}."
    if comparison.faulty:
        yield f"Faulty, so not ranked: {listed(names_of(comparison, comparison.faulty))}."
