"""Whether the files that were checked are those that the grader gets, which is the main branch as pushed."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import counted, first_few
from gpt2_prof.rules.checking import CheckRow, Outcome
from gpt2_prof.workspace.git import Repository

GIT, MAIN = "git", "main"
COURSE_FOLDERS = ("kernels", "utils", "cpu_kernels")
NOT_ADDED = "never committed: {}; `git add` and commit"
IGNORED = "ignored by git: {}; correct .gitignore, then add and commit"
CHANGED = "changed or deleted since the last commit: {}; commit, or undo the change"
NESTED = "in a repository of its own, which a clone leaves empty: {}; remove its .git, then add and commit"
LINKED_OUT = "a link that leads outside the repository: {}; put a copy in its place"


def _problem(repository: Repository, name: str) -> tuple[str, str] | None:
    """What keeps a clone from having this file as it is here, and the path at fault."""
    root, parts = repository.root, Path(name).parts
    for count in range(1, len(parts) + 1):
        step = Path(*parts[:count]).as_posix()
        if (is_link := (root / step).is_symlink()) or count == len(parts):
            if step not in repository.committed:
                return NOT_ADDED, step
            if repository.is_changed(step):
                return CHANGED, step
        if is_link:
            real = (root / name).resolve()
            if (root / step).readlink().is_absolute() or not real.is_relative_to(root):
                return LINKED_OUT, step
            return _problem(repository, real.relative_to(root).as_posix())
        if (root / step / ".git").exists():
            return NESTED, step
    return None


def uncommitted(repository: Repository, names: Collection[str]) -> list[tuple[str, str]]:
    """The distinct problems of these files, each with its path."""
    found = dict.fromkeys(filter(None, (_problem(repository, name) for name in sorted(names))))
    new = [path for problem, path in found if problem == NOT_ADDED]
    ignored = repository.ignored(new) if new else frozenset()
    return [(IGNORED if path in ignored else problem, path) for problem, path in found]


def committed_rows(
    repository: Repository, subject: str, needed: Collection[str], others: Collection[str] = ()
) -> Iterator[CheckRow]:
    """Judge whether the files are committed.

    The verdict rests on the `needed` files. The `others` only lie beside them.
    """

    def level(found: tuple[str, str]) -> Outcome:
        problem, path = found
        is_library = problem in (NESTED, LINKED_OUT) and not (
            path.startswith(COURSE_FOLDERS) or Path(path).suffix
        )
        return "failure" if found in decisive and not is_library else "warning"

    decisive = uncommitted(repository, needed)
    problems = dict.fromkeys([*decisive, *uncommitted(repository, others)])
    for (outcome, problem), found in grouped(problems, lambda found: (level(found), found[0])).items():
        yield CheckRow(subject, "committed", outcome, problem.format(first_few([path for _, path in found])))


def branch_rows(repository: Repository) -> Iterator[CheckRow]:
    row = partial(CheckRow, GIT)
    if repository.subfolder:
        yield row("root", "warning", f"the work lies in {repository.subfolder}, not in the repository's root")
    head, main = repository.commit("HEAD"), repository.commit(f"refs/heads/{MAIN}")
    if head is None:
        return
    if head != main:
        place = f"the branch {branch}" if (branch := repository.branch) else "a commit outside any branch"
        remedy = f"merge it into {MAIN}" if main else f"there is no {MAIN} here"
        yield row("branch", "warning", f"{place} was checked, but the grader takes {MAIN}; {remedy}")
    if main is None:
        return
    if not (remote := repository.remote_of(MAIN)):
        yield row("pushed", "warning", f"{MAIN} has never been pushed from here; push it")
    elif ahead := repository.commits_ahead(main, f"refs/remotes/{remote}"):
        yield row("pushed", "warning", f"{MAIN} is {counted(ahead, 'commit')} ahead of {remote}; push it")
    elif behind := repository.commits_ahead(f"refs/remotes/{remote}", main):
        message = (
            f"{MAIN} is {counted(behind, 'commit')} behind {remote}, which the grader takes; pull, and check"
        )
        yield row("pushed", "warning", message)
    elif head == main:
        yield row("pushed", "pass", f"this commit is {remote}, as of your last push or fetch")
