"""Whether the team's own Makefile builds the programs that nvcc alone does."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpt2_prof.core.words import listed
from gpt2_prof.rules.checking import CheckRow, Outcome
from gpt2_prof.rules.programs import GRADED, evidence, failure_row
from gpt2_prof.toolchain.make import READ_LIMIT_S, Make
from gpt2_prof.workspace.makefile import own_absolute_paths

MAKEFILE = "Makefile"
SYNTAX_ERROR = re.compile(
    r"missing|unterminated|recipe commences|extraneous|invalid syntax|references itself"
    r"|No rule to make target '(?!/|\.\./)"  # it includes a file that the repository lacks
)
BUILD_ERROR = re.compile(r"\d\)?: (?:fatal )?error|undefined reference|No rule to make target")
DEFAULT_GOAL_LIMIT_S = 300


def unreadable_row(make: Make, tree: Path) -> CheckRow | None:
    attempt = make.read(tree)
    if attempt.ending.ok:
        return None
    if attempt.ending.status is None:
        message = (
            f"make took over {READ_LIMIT_S} s to read it, and was stopped; look at its $(shell ...) calls"
        )
        return CheckRow(MAKEFILE, "targets", "unchecked", message)
    # Otherwise it stopped itself with $(error ...), or includes a file from outside that this machine lacks.
    level: Outcome = "failure" if any(map(SYNTAX_ERROR.search, attempt.errors[:2])) else "unchecked"
    return CheckRow(MAKEFILE, "targets", level, f"make can't read it: {evidence(attempt)}")


def program_rows(
    make: Make, tree: Path, origins: Mapping[str, str], folder: str, programs: Sequence[str]
) -> Iterator[CheckRow]:
    built = []
    for program in programs:
        attempt, what = make.build(tree, program, origins), f"make {program}"
        if attempt.built:
            built.append(program)
            if not attempt.ending.ok:
                message = f"{what} builds it, and then fails in the sandbox: {evidence(attempt)}"
                yield CheckRow(folder, "make", "warning", message)
        elif "Read-only file system" in attempt.ending.tail and not attempt.ending.ok:
            message = f"{what} was not allowed to write outside the repository: {evidence(attempt)}"
            yield CheckRow(folder, "make", "unchecked", message)
            break
        elif f"No rule to make target '{program}'" in attempt.ending.tail:
            level: Outcome = "failure" if program in GRADED else "warning"
            yield CheckRow(
                folder, "make", level, f"the Makefile has no target {program}; restore the course's"
            )
        else:
            yield failure_row(folder, "make", what, attempt, make.root)
            break  # the others share its flags
    if built and (paths := own_absolute_paths(make.root)):
        commands = make.commands(tree, built[0])
        if used := next((path for path in paths if path in commands), None):
            message = f"make {built[0]} uses the path {used}, but the grader's clone lies elsewhere"
            yield CheckRow(folder, "make", "failure", f"{message}; make it relative")
            return
    if built:
        yield CheckRow(folder, "make", "pass", f"make builds {listed(built)}")


def default_goal_rows(make: Make, tree: Path, judged: Sequence[str]) -> Iterator[CheckRow]:
    """Judge all else that plain `make` does.

    It may run or submit something, which can't work in the sandbox.
    """
    attempt = make.run(tree, [f"--assume-old={program}" for program in judged], {}, DEFAULT_GOAL_LIMIT_S)
    if attempt.ending.status and any(map(BUILD_ERROR.search, attempt.errors)):
        yield failure_row(MAKEFILE, "targets", "plain `make`", attempt, make.root)
    elif not attempt.ending.ok:
        reason = evidence(attempt) if attempt.ending.status else f"stopped after {DEFAULT_GOAL_LIMIT_S} s"
        yield CheckRow(MAKEFILE, "targets", "warning", f"plain `make` fails in the sandbox: {reason}")


def with_own_flags(
    make: Make, tree: Path, origins: Mapping[str, str], program: str, row: CheckRow
) -> CheckRow:
    """Return nvcc's failure as unchecked if the Makefile, with its own flags, builds the program."""
    attempt = make.build(tree, program, origins)
    if not (attempt.built and attempt.ending.ok):
        return row
    remedy = "your Makefile builds it, so if the grader uses that, add its flags to [build] in gpt2prof.toml"
    return row._replace(level="unchecked", message=f"{row.message}; {remedy}")
