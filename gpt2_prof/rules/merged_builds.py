"""Merging each folder over kernels/ in a scratch copy, and building there with nvcc and then with make."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpt2_prof.core import BASELINE, Variant
from gpt2_prof.core.processes import Say, side_by_side, usable_cores
from gpt2_prof.core.progress import counting
from gpt2_prof.rules.checking import Checker, CheckRow
from gpt2_prof.rules.makefile_rows import (
    MAKEFILE,
    default_goal_rows,
    program_rows,
    unreadable_row,
    with_own_flags,
)
from gpt2_prof.rules.programs import MergedBuild, judge_programs, programs_for
from gpt2_prof.rules.same_object import install, store_object
from gpt2_prof.toolchain.course_build import Attempt, compile_program
from gpt2_prof.toolchain.make import Make
from gpt2_prof.toolchain.sandbox import NoSandbox
from gpt2_prof.workspace.git import Repository
from gpt2_prof.workspace.makefile import MAKEFILE_NAMES, absent_folders, find_makefile
from gpt2_prof.workspace.scratch import merge, take_snapshot
from gpt2_prof.workspace.variants import Workspace

MOST_FOLDERS = 8  # at once


@dataclass(frozen=True)
class MergedBuilder:
    workspace: Workspace
    checker: Checker
    scratch: Path  # it holds the repository's snapshot
    repository: Repository | None

    @property
    def objects(self) -> Path:
        """Where nvcc's objects wait for make, which can only read them."""
        return self.scratch / "tools" / "objects"

    def set_up_make(self) -> Make | CheckRow:
        """Return make in its sandbox, or else the row that says why the Makefile builds nothing here."""
        root, options = self.workspace.root, self.checker.options
        if not find_makefile(root):
            message = "there is none, and the grader builds with make; restore the course's"
            return CheckRow(MAKEFILE, "present", "failure", message)
        # [build] include stands in for header folders that the Makefile names and this machine lacks.
        include = options.include if absent_folders(root) else ()
        shortcut = install(self.objects, options.toolkit.nvcc)
        try:
            make = Make.set_up(self.objects.parent, root, options.toolkit, include, shortcut)
        except NoSandbox as reason:
            message = f"it was not run, since {reason}; the programs were built by nvcc directly"
            return CheckRow(MAKEFILE, "targets", "warning", message)
        with self._merged(BASELINE, read=()) as (tree, _):
            return unreadable_row(make, tree) or make

    def _compile_program(
        self, source: str, tree: Path, origins: dict[str, str], search: Sequence[Path]
    ) -> Attempt:
        options = self.checker.options
        with tempfile.TemporaryDirectory(dir=tree.parent) as output:
            attempt = compile_program(source, tree, origins, search, options, Path(output))
            if attempt.built:
                store_object(self.objects, options.course_flags, source, Path(output), attempt.ending.tail)
        return attempt

    def _compile(self, folder: str, tree: Path, origins: dict[str, str]) -> MergedBuild:
        root, technique = self.workspace.root, self.checker.assignment.technique_of(folder)
        programs = programs_for(technique, root)
        variant = Variant(() if folder == BASELINE else (folder,))
        search = self.workspace.sources(variant, [f"{program}.cu" for program in programs]).search
        attempts = {
            program: self._compile_program(f"{program}.cu", tree, origins, search) for program in programs
        }
        read = {path for attempt in attempts.values() for path in attempt.read}
        copied = {path.relative_to(tree).as_posix() for path in read if path.is_relative_to(tree)}
        real = {path.relative_to(root).as_posix() for path in read if path.is_relative_to(root)}
        # A library in the repository may be read where it is, if the settings name its folder.
        libraries = self.checker.options.include
        unmerged = {
            name
            for name in real
            if (tree / name).exists()
            and (name in origins or not any((root / name).is_relative_to(path) for path in libraries))
        }
        files = frozenset(origins.get(name, name) for name in copied)
        return judge_programs(folder, technique, attempts, unmerged, root)._replace(files=files)

    @contextmanager
    def _merged(
        self, folder: str, read: Collection[str] | None = None
    ) -> Iterator[tuple[Path, dict[str, str]]]:
        """Yield a scratch copy with the folder merged in, and where each merged file came from.

        If `read` is given, all files but those are as they are committed.
        """
        with tempfile.TemporaryDirectory(dir=self.scratch) as place:
            tree = shutil.copytree(self.scratch / "snapshot", Path(place, "tree"), symlinks=True)
            if self.repository and read is not None:
                self.repository.undo_uncommitted(tree, {*read, *MAKEFILE_NAMES})
            yield tree, {} if folder == BASELINE else merge(tree, folder)

    def with_nvcc(self, folder: str) -> MergedBuild:
        try:
            with self._merged(folder) as (tree, origins):
                return self._compile(folder, tree, origins)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            problem = f"a file and a folder have one name, so it can't be merged: {Path(error.filename).name}"
            return MergedBuild([CheckRow(folder, "compile", "failure", problem)])

    def add_make(self, folder: str, make: Make, build: MergedBuild) -> None:
        """Add make's verdicts to a build.

        With kernels/ alone it builds all the programs. With an overlay, one shows that the flags suit.
        """
        if build.failed and build.rows[0].level == "failure":
            with self._merged(folder) as (tree, origins):
                build.rows[0] = with_own_flags(make, tree, origins, build.failed[0], build.rows[0])
        elif programs := build.built if folder == BASELINE else build.built[:1]:
            with self._merged(folder, build.files) as (tree, origins):
                build.rows.extend(program_rows(make, tree, origins, folder, programs))
                if folder == BASELINE and _make_works(build.rows):
                    build.rows.extend(default_goal_rows(make, tree, programs))


def _make_works(rows: Sequence[CheckRow]) -> bool:
    levels = {row.level for row in rows if row.rule == "make"}
    return "pass" in levels and levels <= {"pass", "warning"}


def _for_each(folders: Sequence[str], tool: str, work: Callable[[str], None], say: Say) -> None:
    with counting(len(folders), f"building with {tool}", say) as finished:

        def job(folder: str) -> None:
            work(folder)
            finished(f"{folder}: {tool} has finished")

        side_by_side([partial(job, folder) for folder in folders], min(MOST_FOLDERS, usable_cores()))


def build_merges(
    workspace: Workspace,
    checker: Checker,
    overlays: Sequence[str],
    left_out: Sequence[Path],
    repository: Repository | None,
) -> tuple[list[CheckRow], dict[str, MergedBuild]]:
    """Returns what there is to say of the Makefile itself, and each folder's build."""
    checker.say("Building the course's programs in scratch copies, with each folder merged over kernels/.")
    builds: dict[str, MergedBuild] = {}
    with tempfile.TemporaryDirectory(prefix="gpt2prof-submission-") as temporary:
        scratch = Path(temporary).resolve()
        take_snapshot(workspace.root, scratch / "snapshot", left_out)
        builder = MergedBuilder(workspace, checker, scratch, repository)
        make = builder.set_up_make()

        def run_make(folder: str) -> None:
            if isinstance(make, Make):
                builder.add_make(folder, make, builds[folder])

        def run_nvcc(folder: str) -> None:
            builds[folder] = builder.with_nvcc(folder)
            if folder == BASELINE or builds[folder].failed:
                run_make(folder)

        _for_each([BASELINE, *overlays], "nvcc", run_nvcc, checker.say)
        if _make_works(builds[BASELINE].rows):  # or each overlay would repeat the same complaint
            _for_each([name for name in overlays if builds[name].built], "make", run_make, checker.say)
    return [] if isinstance(make, Make) else [make], builds
