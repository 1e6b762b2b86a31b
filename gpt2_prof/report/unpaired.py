"""Profiles that can't be paired by pass, for the PDF and the terminal alike."""

from collections.abc import Iterator

from gpt2_prof.analysis.profile import KernelTotal, Profile
from gpt2_prof.compare.unpaired import Obstacle, Unpaired
from gpt2_prof.core.units import MISSING, duration, number
from gpt2_prof.core.words import TextTable, brief, counted, listed, named, pretty_shape, sentences

Names = tuple[str, str]
COLUMNS = ["Launches", "Mean time"]
REMEDIES = {
    Obstacle.GPUS: "profile both on one GPU",
    Obstacle.SHAPES: "profile both at one shape, and give `import` that `--shape`",
    Obstacle.CLOCKS: "import the same profiler's export of both",
    Obstacle.PASSES: "import a profile of at least one whole pass of each, from the encoder to the logits",
}


def _names(pair: Unpaired) -> Names:
    return named(pair.before.variant), named(pair.after.variant)


def _reasons(pair: Unpaired, names: Names) -> Iterator[str]:
    (first, second), a, b = names, pair.before, pair.after
    shapes = [pretty_shape(one.shape) if one.shape else "an unknown shape" for one in (a, b)]
    partial = [name for name, one in zip(names, (a, b), strict=True) if not one.whole_pass]
    for obstacle in pair.obstacles:
        if obstacle is Obstacle.GPUS:
            yield "the profiles are not known to come from one GPU"
        elif obstacle is Obstacle.SHAPES:
            yield f"{first} was profiled at {shapes[0]} and {second} at {shapes[1]}"
        elif obstacle is Obstacle.CLOCKS:
            yield f"the times of {first} are {a.clock}'s and those of {second} are {b.clock}'s"
        elif len(partial) == 1:
            yield f"the profile of {partial[0]} shows no whole pass, so the two may cover different work"
        else:
            yield "neither profile shows a whole pass, and their numbers of launches differ"


def why_no_speedup(pair: Unpaired, names: Names | None = None) -> str:
    return f"No speedup is given, because {', and '.join(_reasons(pair, names or _names(pair)))}."


def remedy(pair: Unpaired) -> str:
    return listed(REMEDIES[obstacle] for obstacle in pair.obstacles)


def _scope(profile: Profile) -> str:
    return f"in {'one pass' if profile.whole_pass else 'all that was profiled'} ({profile.clock})"


def caption(pair: Unpaired, names: Names | None = None) -> str:
    (first, second), a, b = names or _names(pair), _scope(pair.before), _scope(pair.after)
    scopes = a if a == b else f"{a} for {first}, and {b} for {second}"
    hidden = len(pair.kernels) - len(pair.rows)
    return sentences(
        f"Each kernel's launches {scopes}. A mean may be over launches of different sizes.",
        bool(hidden) and f"Left out: {counted(hidden, 'cheaper kernel')}.",
    )


def kernel_rows(pair: Unpaired) -> list[list[str]]:
    def cells(total: KernelTotal | None) -> list[str]:
        if total is None:
            return [MISSING, MISSING]
        whole = abs(total.launches - round(total.launches)) < 1e-6
        return [
            f"{total.launches:,.0f}" if whole else number(total.launches),
            duration(total.ms / total.launches),
        ]

    return [[brief(row.kernel, 48), *cells(row.totals[0]), *cells(row.totals[1])] for row in pair.rows]


def for_the_terminal(pair: Unpaired, names: Names | None = None) -> tuple[str, TextTable]:
    """With the text that introduces it."""
    first, second = names or _names(pair)
    about = sentences(
        f"By kernel, {second} beside {first}.",
        why_no_speedup(pair, names),
        f"To get one, {remedy(pair)}.",
        caption(pair, names),
    )
    titles = names or (pair.before.variant, pair.after.variant)
    header = [f"{title} {column.lower()}".removeprefix("the ") for title in titles for column in COLUMNS]
    return about, (["kernel", *header], kernel_rows(pair))
