"""Two runs side by side: each variant that both have, against itself."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

from gpt2_prof.analysis.results import Results
from gpt2_prof.compare.pairs import Gap, Pair

WHOSE = {True: "gpt2prof's own", False: "the team's"}  # a run's kernels, by whether they are the bundled ones


@dataclass(frozen=True)
class RunComparison:
    old: Results
    new: Results
    pairs: list[Pair]

    @property
    def gaps(self) -> Iterator[Gap]:
        yield from (Gap(self.new, name) for name in self.old.variants if name not in self.new.variants)
        yield from (gap for pair in self.pairs for gap in pair.gaps)


def compare_runs(old: Results, new: Results) -> RunComparison:
    if new is old:
        new = copy(old)  # a pair tells two runs from one by their identity
    return RunComparison(old, new, [Pair(old, v, new, v) for v in new.variants if v in old.variants])
