"""What a team hands in beside its kernels: the report, under the name that the course asks for."""

import re

from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL


def pdf_suffix(assignment: Assignment, milestone: int) -> str:
    """Return the part of the report's name that follows the team's."""
    return "_Final_Report.pdf" if milestone == FINAL else f"_{assignment.milestone}_Profiling_Report.pdf"


def pdf_name(team: str, assignment: Assignment, milestone: int) -> str:
    """Return the report's name. Spaces, and what some file system forbids, become underscores."""
    stem = re.sub(r'[\s/\\:*?"<>|]+', "_", team).lstrip(".-")
    return (stem or "team") + pdf_suffix(assignment, milestone)
