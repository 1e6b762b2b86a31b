"""What the terminal says alike of two variants and of two runs."""

from collections.abc import Iterable, Iterator

from gpt2_prof.analysis.comparison import Side
from gpt2_prof.compare.pairs import Gap, Pair
from gpt2_prof.compare.problems import differing_problems
from gpt2_prof.core.units import MISSING, number
from gpt2_prof.core.words import TextTable, at, first_few, listed
from gpt2_prof.report.generation_tables import ESTIMATE
from gpt2_prof.report.speedups import verdict
from gpt2_prof.workloads.forward import FORWARD

Section = tuple[str, TextTable | None]  # a text, and the table that it introduces
UNSURE = "so a regression can't be ruled out"


def timed_cell(side: Side) -> str:
    return f"{ESTIMATE if side.estimated else ''}{number(side.timing.ms)}" if side.timing else MISSING


def problem_lists(pair: Pair) -> Iterator[Section]:
    """Yield each side's own problems, in the words of `advise`."""
    owners = pair.names if pair.in_one_run else [f"{pair.second} in the {n} run" for n in ("first", "second")]
    for owner, problems in zip(owners, differing_problems(pair), strict=True):
        lines = [f"- {problem.statement}".replace("`", "") for problem in problems]
        if lines:
            yield "\n".join([f"Problems that only {owner} has:", *lines]), None


def lacking(gaps: Iterable[Gap]) -> str:
    def name(gap: Gap) -> str:
        step = gap.step if gap.phase == FORWARD else f"{gap.phase} {gap.step}"
        return f"{gap.variant}'s {step}{at(gap.shape)}" if gap.step else gap.variant

    return first_few(list(map(name, gaps)))


def regressions_of(pair: Pair) -> list[str]:
    """Return each way in which the second is worse. A faulty variant's time is no bar for another variant."""
    fails, than = ("fails", f" than {pair.first}") if pair.in_one_run else ("now fails", "")
    found = [f"{fails} {listed(pair.failures)}"] if pair.failures else []
    found += [] if pair.in_one_run else [f"is now wrong{at(shape)}" for shape in pair.newly_wrong]
    slowdowns = (slower for slower in pair.slowdowns if not (pair.in_one_run and slower.faulty))
    found += (f"is {verdict(slower) or 'slower'}{than}{at(slower.shape)}" for slower in slowdowns)
    return [f"{pair.second} {problem}" for problem in found]
