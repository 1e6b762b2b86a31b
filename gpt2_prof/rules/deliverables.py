"""What must be in the repository at a milestone: the folders, and their points."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from gpt2_prof.core.files import last_lines
from gpt2_prof.core.processes import capture
from gpt2_prof.core.words import counted, first_few, listed
from gpt2_prof.rules.checking import CheckRow, Outcome
from gpt2_prof.toolchain.discovery import find_tool
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.config import FINAL
from gpt2_prof.workspace.hand_in import pdf_suffix
from gpt2_prof.workspace.scripts import SHELL_SUFFIXES, folder_files, python_error, script_text, scripts_in
from gpt2_prof.workspace.sources import SOURCE_SUFFIXES
from gpt2_prof.workspace.variants import Workspace

SWEEP, ALIGNMENT = "configuration-sweep", "host-alignment"
POINTS = "points"


def has_code(workspace: Workspace, name: str) -> bool:
    return any(path.stat().st_size for path in workspace.overlay_files(name).values())


def scripts(workspace: Workspace, name: str) -> dict[str, Path]:
    return scripts_in(workspace.root / f"kernels_{name}")


def likely_milestone(workspace: Workspace, assignment: Assignment) -> tuple[int, str]:
    """Return the milestone that the repository is ready for, and the sign of it."""
    for name in workspace.overlays:
        overlay = assignment.overlays.get(name)
        if overlay and overlay.milestone == FINAL and (has_code(workspace, name) or scripts(workspace, name)):
            return FINAL, f"kernels_{name}/ belongs to it"
    if reports := sorted(workspace.root.glob(f"*{pdf_suffix(assignment, FINAL)}")):
        return FINAL, f"{reports[0].name} belongs to it"
    return 2, f"nothing here belongs to milestone {FINAL}"


def _syntax_problem(path: Path) -> str | None:
    if path.suffix == ".py":
        return python_error(path)
    if path.suffix in SHELL_SUFFIXES and (bash := find_tool("bash")):
        if b"\r\n" in script_text(path):
            return "it has Windows line endings"
        checked = capture([bash, "-n", "--", path.name], cwd=path.parent)
        return last_lines(checked.stderr) if checked.returncode else None
    return None


def _sweep_rows(workspace: Workspace, name: str) -> Iterator[CheckRow]:
    found = scripts(workspace, name)
    if not found:
        yield CheckRow(name, "script", "failure", f"kernels_{name}/ holds no script; add the one that sweeps")
        return
    problems = {file: problem for file, path in found.items() if (problem := _syntax_problem(path))}
    for file, problem in problems.items():
        yield CheckRow(name, "script", "warning", f"kernels_{name}/{file} may not run: {problem}")
    if not problems:
        yield CheckRow(name, "script", "pass", f"it holds {first_few(list(found))}; no script was run")


def _only_the_model(name: str, files: dict[str, Path]) -> CheckRow:
    others = [file for file in files if file != "gpt2.cuh"]
    row, must = partial(CheckRow, name, "only-gpt2.cuh"), f"kernels_{name}/ must hold gpt2.cuh alone"
    if "gpt2.cuh" not in files:
        return row("failure", f"{must}, but has {first_few(others)} in its place")
    if others:
        has_sources = any(files[file].suffix in SOURCE_SUFFIXES for file in others)
        return row("failure" if has_sources else "warning", f"{must}; remove {first_few(others)}")
    return row("pass", "it holds gpt2.cuh alone")


def folder_rows(
    workspace: Workspace, name: str, assignment: Assignment, milestone: int
) -> Iterator[CheckRow]:
    """What a folder holds, whether or not it builds."""
    technique = assignment.technique_of(name)
    if technique == SWEEP and (has_code(workspace, name) or scripts(workspace, name)):
        yield from _sweep_rows(workspace, name)
    elif not has_code(workspace, name):
        empty = f"kernels_{name}/ holds no {'script' if technique == SWEEP else 'code'}"
        if name in assignment.required_at(milestone):
            yield CheckRow(name, "present", "failure", f"{empty}, and is required")
        else:
            yield CheckRow(name, "present", "warning", f"{empty}, so it earns nothing")
    elif technique == ALIGNMENT:
        yield _only_the_model(name, folder_files(workspace.root / f"kernels_{name}"))


def points_rows(
    assignment: Assignment, milestone: int, filled: Collection[str], rows: Collection[CheckRow]
) -> Iterator[CheckRow]:
    """Add up the optional folders' points.

    `filled` are the folders with something in them. One with a failure among `rows` earns nothing.
    """
    overlays = assignment.overlays
    offered = [
        name for name, overlay in overlays.items() if overlay.milestone == milestone and not overlay.required
    ]
    handed_in = [name for name in offered if name in filled and overlays[name].points]
    if milestone != FINAL or not (assignment.optional_points or handed_in):
        return
    failed = {row.subject for row in rows if row.level == "failure"}
    earning = [name for name in handed_in if name not in failed]
    for group in dict.fromkeys(overlays[name].one_of for name in handed_in if overlays[name].one_of):
        members = [name for name in offered if overlays[name].one_of == group]
        rivals = sorted((name for name in earning if name in members), key=lambda n: -overlays[n].points)
        earning = [name for name in earning if name not in rivals[1:]]
        if len(rivals) > 1:
            message = (
                f"only one of {listed(members)} counts: {rivals[0]} here, and not {listed(rivals[1:], 'or')}"
            )
            yield CheckRow(POINTS, "one-of", "warning", message)

    total, needed = sum(overlays[name].points for name in earning), assignment.optional_points
    message = f"the optional folders are worth {counted(total, 'point')}, of {needed} needed"
    if earning:
        message += f": {', '.join(f'{name} ({overlays[name].points})' for name in earning)}"
    if lost := [name for name in handed_in if name in failed]:
        message += f"; a failure leaves out {listed(lost)}"
    level: Outcome = "pass" if total >= needed else "failure"
    unsure = [name for name in earning if any(r.subject == name and r.level == "unchecked" for r in rows)]
    if unsure:
        message += f"; that counts {listed(unsure)}, which could not be checked"
        if level == "pass" and total - sum(overlays[name].points for name in unsure) < needed:
            level = "unchecked"
    yield CheckRow(POINTS, "optional", level, message)
