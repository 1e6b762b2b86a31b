"""Telling the reader that the sources have changed since the run."""

from dataclasses import replace

from gpt2_prof.analysis.edits import Edits
from gpt2_prof.core.places import Place
from gpt2_prof.core.words import first_few
from gpt2_prof.diagnoses.problem import Problem


def changed_sources(edits: Edits) -> str:
    return (
        f"The sources have changed since they were measured ({first_few(list(edits))}), so times, verdicts "
        "and quoted lines are those of the earlier code"
    )


def with_current_line(problem: Problem, edits: Edits) -> Problem:
    """Return the problem with its place moved to where that line is now, or to line 0 if it is gone."""
    if not (problem.place and (edit := edits.get(problem.place.file))):
        return problem
    file, old = problem.place
    if new := edit.moved.get(old):
        remark = f"The file has changed since the run, in which this was line {old}."
    else:
        remark = f"This was line {old}, which has changed since the run, so it may be mended."
    return replace(problem, moved_to=Place(file, new or 0), remarks=(*problem.remarks, remark))
