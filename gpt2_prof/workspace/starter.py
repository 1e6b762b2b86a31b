"""The files that `init` writes: starter.toml filled in for a workspace, and a copy of the assignment."""

import json
import os
from pathlib import Path
from string import Template

from gpt2_prof.core import BASELINE, InputError
from gpt2_prof.core.writes import writing
from gpt2_prof.workspace.assignment import BUNDLED
from gpt2_prof.workspace.baseline_guess import BaselineGuess, guess_baseline
from gpt2_prof.workspace.config import CONFIG_NAME
from gpt2_prof.workspace.detection import named_workspace, own_workspace
from gpt2_prof.workspace.project import Project
from gpt2_prof.workspace.variants import Workspace

TEMPLATE = Path(__file__).with_name("starter.toml")
NO_GUESS = "There is no workspace here (gpt2.cuh and kernels/), so there is no guess at the baseline."


def _as_toml(value: str | list[str]) -> str:
    """Write a value in TOML. JSON's strings are TOML's, except that TOML also wants DEL escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _settings(root: Path | None, guess: BaselineGuess | None, with_assignment: bool) -> str:
    baseline = guess.folder if guess else "kernels"
    overlays = Workspace(root, (root / baseline).resolve()).overlays if root else []
    return Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        guess=f"The folder below is a guess. {guess.reason}" if guess else NO_GUESS,
        baseline=_as_toml(baseline),
        variants=_as_toml([BASELINE, *overlays]),
        overlay=_as_toml(overlays[-1] if overlays else "op_11"),
        # Outside a workspace, a file that sets nothing would be taken for a part of one.
        runs_mark="# " if root else "",
        assignment_mark="" if with_assignment else "# ",
    )


def _create(path: Path, text: str) -> None:
    with writing(path):
        file = path.open("x", encoding="utf-8")
        try:
            with file:
                file.write(text)
        except OSError:
            path.unlink()  # or the next attempt would refuse to replace half a file
            raise


def write_starter_files(
    project: Project, named: Path | None, with_assignment: bool
) -> tuple[list[Path], list[str]]:
    """Returns the new files, and what to tell the user."""
    home = named_workspace(named).resolve() if named else project.home
    settings, assignment = home / CONFIG_NAME, home / BUNDLED.name
    if os.path.lexists(asked := assignment if with_assignment else settings):
        raise InputError(f"{asked} already exists, and is left as it is; edit it, or move it away first")
    if os.path.lexists(settings):
        texts = {}
        remarks = [f'{CONFIG_NAME} is left as it is. Put assignment = "{assignment.name}" at its top.']
    else:
        root = home if named else own_workspace(project)
        guess = guess_baseline(root) if root else None
        texts = {settings: _settings(root, guess, with_assignment)}
        remarks = [f"The guess at the baseline is {guess.folder}/. {guess.reason}" if guess else NO_GUESS]
        if guess and guess.folder != "kernels":
            remarks.append("If that is right, remove the # before `baseline`. Until then kernels/ is used.")
    if with_assignment:  # first, so that the settings never name a file that is missing
        texts = {assignment: BUNDLED.read_text(encoding="utf-8"), **texts}
    for path, text in texts.items():
        _create(path, text)
    return list(texts), remarks
