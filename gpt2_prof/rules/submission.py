"""`check --submission`: all that the grader will do with a repository, short of running it on a GPU."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import BASELINE, Variant
from gpt2_prof.core.files import cache_dir
from gpt2_prof.core.words import brief, listed
from gpt2_prof.rules.checking import Checker, CheckRow, Outcome
from gpt2_prof.rules.deliverables import folder_rows, has_code, points_rows, report_row
from gpt2_prof.rules.programs import ProgramBuilds, machine_problem
from gpt2_prof.toolchain.build import Build
from gpt2_prof.toolchain.make import Make
from gpt2_prof.toolchain.make_targets import TargetChoice, choose_targets
from gpt2_prof.workspace.makefile import absent_folders, find_makefile
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.scratch import Snapshot
from gpt2_prof.workspace.variants import Workspace

MAKEFILE = "Makefile"
BASELINE_ADVICE = re.compile(r"; [^;]* with --baseline$")  # the flag has no effect on this check
MAKE_SYNTAX = re.compile(r"missing|unterminated|recipe commences|extraneous|invalid syntax|references itself")


def _choice_rows(choice: TargetChoice) -> Iterator[CheckRow]:
    if choice.error:
        # Otherwise it stopped itself with $(error ...), or includes a file that this machine lacks.
        level: Outcome = "failure" if MAKE_SYNTAX.search(choice.error) else "unchecked"
        yield CheckRow(MAKEFILE, "targets", level, f"make can't read it: {choice.error}")
        return
    left_out = f"; left out: {', '.join(choice.others)}" * bool(choice.others)
    if choice.targets:
        names = listed(target.name for target in choice.targets)
        yield CheckRow(MAKEFILE, "targets", "pass", f"the default and test programs are {names}{left_out}")
    else:
        message = f"no default or test target just compiles a program, so make built nothing{left_out}"
        yield CheckRow(MAKEFILE, "targets", "unchecked", message)
    for name, reason in choice.refused.items():
        message = f"{name} was not built, since it {reason}; give the compiling a target of its own"
        yield CheckRow(MAKEFILE, "targets", "warning", message)


@dataclass(frozen=True)
class SubmissionCheck:
    project: Project
    workspace: Workspace  # as the grader sees it
    checker: Checker
    milestone: int

    def rows(self) -> list[CheckRow]:
        workspace, assignment = self.workspace, self.checker.assignment
        coded = [name for name in workspace.overlays if has_code(workspace, name)]
        programs, rows = self._make([BASELINE, *coded])
        builds = self.checker.build([Variant((name,)) for name in coded], workspace)
        for name in [BASELINE, *workspace.overlays]:
            own = [] if name == BASELINE else list(folder_rows(workspace, name, assignment, self.milestone))
            if name == BASELINE or name in coded:
                own += self._build_rows(name, builds, programs)
            rows += (self._as_graded(row) for row in own)
        for name in assignment.required_at(self.milestone):
            if name not in workspace.overlays:
                rows.append(CheckRow(name, "present", "failure", f"kernels_{name}/ is required, and missing"))
        filled = {*coded, *(row.subject for row in rows if row.rule == "script")}
        rows += list(points_rows(assignment, self.milestone, filled, rows))
        return [*rows, report_row(workspace.root, self.project.config.team, assignment, self.milestone)]

    def _make(self, folders: Sequence[str]) -> tuple[ProgramBuilds | None, list[CheckRow]]:
        root, options, say = self.workspace.root, self.checker.options, self.checker.say
        if not find_makefile(root):
            message = "there is none, and the grader builds with make; restore the course's"
            return None, [CheckRow(MAKEFILE, "present", "failure", message)]
        with tempfile.TemporaryDirectory(prefix="gpt2prof-submission-") as temporary:
            scratch = Path(temporary).resolve()
            # [build] include stands in for header folders that the Makefile names and this machine lacks.
            include = options.include if absent_folders(root) else ()
            make = Make.set_up(scratch / "tools", options.toolkit, include)
            snapshot = Snapshot.take(root, scratch / "snapshot", [self.project.runs_dir, cache_dir()])
            choice = choose_targets(make, snapshot.lay_out(scratch / "reading"))
            rows = list(_choice_rows(choice))
            if not choice.targets:
                return None, rows
            say("Building the Makefile's programs in scratch copies, with each folder merged over kernels/.")
            programs = ProgramBuilds(self.workspace, self.checker.assignment, choice.targets)
            programs.run(folders, make, snapshot, scratch / "merged", say)
        return programs, [*rows, *programs.makefile_rows(MAKEFILE)]

    def _build_rows(
        self, name: str, builds: dict[str, Build], programs: ProgramBuilds | None
    ) -> list[CheckRow]:
        """The verdict of the team's Makefile, then the ordinary rules, which need a build of our own."""
        rows, build = list(programs.rows(name)) if programs else [], builds[name]
        if build.ok:
            if build.sources.outside and (name == BASELINE or not builds[BASELINE].sources.outside):
                message = "it includes files outside the repository; the grader must have them there too"
                rows.append(CheckRow(name, "outside-files", "warning", message))
            verdicts = self.checker.rows(name, builds, self.workspace)
            return rows + [row._replace(message=BASELINE_ADVICE.sub("", row.message)) for row in verdicts]
        if any(row.level == "failure" for row in rows):
            return rows
        error = brief(build.errors[0])
        if problem := machine_problem(build.errors, self.workspace.root):
            return [*rows, CheckRow(name, "build", "unchecked", f"no rule was judged: {problem} ({error})")]
        if programs and programs.builds_the_model(name):
            message = (
                f"no rule was judged: make builds it, but gpt2prof does not ({error}); "
                "add the Makefile's flags to [build] in gpt2prof.toml"
            )
            return [*rows, CheckRow(name, "build", "unchecked", message)]
        return rows + self.checker.rows(name, builds, self.workspace)

    def _as_graded(self, row: CheckRow) -> CheckRow:
        """What is not graded at this milestone is only a warning. Earlier folders must still compile."""
        if row.subject == BASELINE or row.level in ("pass", "warning"):
            return row
        overlay = self.checker.assignment.overlays.get(row.subject)
        if overlay is None:
            reason = "the assignment has no such folder"
        elif overlay.milestone > self.milestone:
            reason = f"it is not due until milestone {overlay.milestone}"
        elif overlay.required and overlay.milestone < self.milestone and row.rule not in ("make", "build"):
            reason = f"it was graded at milestone {overlay.milestone}"
        else:
            return row
        return row._replace(level="warning", message=f"{row.message} (only a warning, since {reason})")
