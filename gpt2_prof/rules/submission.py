"""`check --submission`: all that the grader will do with a repository, short of running it on a GPU."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpt2_prof.core import BASELINE, Variant
from gpt2_prof.core.files import cache_dir
from gpt2_prof.core.words import brief, first_few
from gpt2_prof.rules.checking import Checker, CheckRow
from gpt2_prof.rules.committed import GIT, branch_rows, committed_rows, uncommitted
from gpt2_prof.rules.deliverables import SWEEP, folder_rows, has_code, points_rows, scripts
from gpt2_prof.rules.makefile_rows import MAKEFILE
from gpt2_prof.rules.merged_builds import build_merges
from gpt2_prof.rules.programs import (
    FOR_EVERY_FOLDER,
    TOO_BUSY,
    MergedBuild,
    absent_program_rows,
    machine_problem,
)
from gpt2_prof.rules.report_file import REPORT, find_report, report_row
from gpt2_prof.toolchain.build import Build
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.git import GitFailed, Repository
from gpt2_prof.workspace.makefile import find_makefile
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES
from gpt2_prof.workspace.variants import Workspace

REPORT_PAGE = re.compile(r"_(?:Final|Profiling)_Report(?:\.new\d*)?\.html$")
ALWAYS_GRADED = ("compile", "make", "build", "committed")  # of a folder from an earlier milestone


@dataclass(frozen=True)
class SubmissionCheck:
    project: Project
    workspace: Workspace  # as the grader sees it
    checker: Checker
    milestone: int

    def rows(self) -> list[CheckRow]:
        workspace, assignment, root = self.workspace, self.checker.assignment, self.workspace.root
        coded = [name for name in workspace.overlays if has_code(workspace, name)]
        left_out = [self.project.runs_dir, cache_dir()]
        message = "this is no git repository, so nothing shows that these files are what was pushed"
        without_git = CheckRow(GIT, "committed", "warning", message)
        try:
            repository = Repository.open(root)
        except GitFailed as error:
            repository, without_git = None, CheckRow(GIT, "committed", "unchecked", str(error))
        rows, merges = build_merges(workspace, self.checker, coded, left_out, repository)
        rows += absent_program_rows(root)
        builds = self.checker.build([Variant((name,)) for name in coded], workspace)
        for name in [BASELINE, *workspace.overlays]:
            if name != BASELINE:
                rows += folder_rows(workspace, name, assignment, self.milestone)
            if name in merges:
                rows += self._build_rows(name, builds, merges[name])
        rows += [
            CheckRow(name, "present", "failure", f"kernels_{name}/ is required, and missing")
            for name in assignment.required_at(self.milestone)
            if name not in workspace.overlays
        ]
        report = find_report(root, self.project.config.team, assignment, self.milestone)
        rows.append(report_row(root, report, self.project.config.team, assignment, self.milestone))
        rows += self._git_rows(repository, builds, merges, report) if repository else [without_git]

        rows = [self._as_graded(row) for row in rows]
        filled = {*coded, *(row.subject for row in rows if row.rule == "script")}
        rows += list(points_rows(assignment, self.milestone, filled, rows))
        order = list(dict.fromkeys([MAKEFILE, *(row.subject for row in rows)]))
        return sorted(rows, key=lambda row: order.index(row.subject))

    def _build_rows(self, name: str, builds: dict[str, Build], merged: MergedBuild) -> list[CheckRow]:
        """The verdicts on the course's programs, then the ordinary rules, which need a build of our own."""
        rows, build = list(merged.rows), builds[name]
        if build.ok:
            if build.sources.outside and (name == BASELINE or not builds[BASELINE].sources.outside):
                message = "it includes files outside the repository; the grader must have them there too"
                rows.append(CheckRow(name, "outside-files", "warning", message))
            return rows + self.checker.rows(name, builds, self.workspace, ignored_flag="--baseline")
        if merged.failed or any(row.level == "failure" for row in rows):
            return rows
        error = brief(build.errors[0])
        if problem := TOO_BUSY if build.was_killed else machine_problem(build.errors, self.workspace.root):
            return [*rows, CheckRow(name, "build", "unchecked", f"no rule was judged: {problem} ({error})")]
        if self._files_of(build) <= merged.files:
            message = (
                f"no rule was judged: the course's programs build, but gpt2prof's own does not ({error})"
            )
            return [*rows, CheckRow(name, "build", "unchecked", message)]
        return rows + self.checker.rows(name, builds, self.workspace)

    def _git_rows(
        self,
        repository: Repository,
        builds: Mapping[str, Build],
        merges: Mapping[str, MergedBuild],
        report: Path | None,
    ) -> Iterator[CheckRow]:
        root = self.workspace.root

        def read_with(name: str) -> set[str]:
            return self._files_of(builds[name]) | merges[name].files if name in merges else set()

        def deleted_from(folder: str) -> set[str]:
            """Return the folder's committed sources that are gone, which the grader would still merge."""
            inside = (name for name in repository.changed if name.startswith(f"{folder}/"))
            return {
                name for name in inside if Path(name).suffix in SOURCE_SUFFIXES and not (root / name).exists()
            }

        common = read_with(BASELINE)
        programs = repository.changed & {f"{program}.cu" for program in FOR_EVERY_FOLDER}
        yield from committed_rows(repository, BASELINE, common | deleted_from("kernels") | programs)
        for name in self.workspace.overlays:
            own = self._handed_in(name)
            needed = (read_with(name) - common) | deleted_from(f"kernels_{name}")
            if not own & needed and all(uncommitted(repository, [file]) for file in own):
                needed |= own  # no build reads them, as with a sweep's scripts, so at least one must be there
            yield from committed_rows(repository, name, needed, own)
        if makefile := find_makefile(root):
            yield from committed_rows(repository, MAKEFILE, [makefile.name])
        if report and self.milestone == FINAL:
            yield from committed_rows(repository, REPORT, [report.name])
        if pages := sorted(name for name in repository.committed if REPORT_PAGE.search(name)):
            message = f"the grader gets {first_few(pages)}, which lists your faults; `git rm --cached` it"
            yield CheckRow(REPORT, "page", "warning", message)
        yield from branch_rows(repository)

    def _files_of(self, build: Build) -> set[str]:
        return {os.path.relpath(path, self.workspace.root) for path in build.sources.origins.values()}

    def _handed_in(self, name: str) -> set[str]:
        """A folder's sources, or a sweep's scripts, from the root."""
        is_sweep = self.checker.assignment.technique_of(name) == SWEEP
        files = scripts(self.workspace, name) if is_sweep else self.workspace.overlay_files(name)
        return {path.relative_to(self.workspace.root).as_posix() for path in files.values()}

    def _as_graded(self, row: CheckRow) -> CheckRow:
        """Return the row as it counts at this milestone.

        What is not graded at this milestone is only a warning. Earlier folders must still compile.
        """
        if row.subject not in self.workspace.overlays or row.level in ("pass", "warning"):
            return row
        overlay = self.checker.assignment.overlays.get(row.subject)
        if overlay is None:
            reason = "the assignment has no such folder"
        elif overlay.milestone > self.milestone:
            reason = f"it is not due until milestone {overlay.milestone}"
        elif overlay.required and overlay.milestone < self.milestone and row.rule not in ALWAYS_GRADED:
            reason = f"it was graded at milestone {overlay.milestone}"
        else:
            return row
        return row._replace(level="warning", message=f"{row.message} (only a warning, since {reason})")
