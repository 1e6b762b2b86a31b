"""The Makefile's programs, built with each folder merged in, and whose fault a failure is."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gpt2_prof.core import BASELINE
from gpt2_prof.core.processes import Say, side_by_side
from gpt2_prof.core.words import brief, listed
from gpt2_prof.core.writes import failed_write
from gpt2_prof.rules.checking import CheckRow
from gpt2_prof.toolchain.build import usable_cores
from gpt2_prof.toolchain.make import Made, Make
from gpt2_prof.toolchain.make_targets import Target, remove_outputs
from gpt2_prof.workspace.assignment import Assignment
from gpt2_prof.workspace.makefile import absent_folders
from gpt2_prof.workspace.scratch import Snapshot, merge
from gpt2_prof.workspace.variants import Workspace

KV_CACHE, WINDOWED = "kv-cache", "windowed-attention"
KV_GLOBAL = re.compile(r"\bg_(?:enable_kv_cache|kv_cache|layer_idx|is_prefill|current_pos)\b")
MODEL_TESTS = ("test_gpt2", "test_gpt2_kernels")  # the course builds these with every folder
MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file|cannot open source file \"([^\"]+)\"")
NVIDIA_HEADER = re.compile(
    r"(?:cu(?:blas|rand|dnn|sparse|solver|fft|da_profiler)|nv(?:tx|Tools|ml))\w*(?:/\w+)?\.h"
)
MACHINE_PROBLEMS = {
    r"cannot find -l(?:cu|nv)": "this machine's CUDA toolkit lacks a library",
    r"not found$|^make\S*: \S+: No such file": "this machine lacks a program or file that the Makefile names",
    r"No rule to make target '(?:/|\.\./|[^']*\.bin')": "this machine lacks a file that the Makefile names",
    r"Unsupported gpu architecture '\w+_\d+a?'|unsupported GNU version": "the compilers here don't suit it",
    r"No space left|quota exceeded": "the disk is full; point TMPDIR at another",
    r"\bKilled\b|was killed|signal 9|did not finish in": "this machine is too small or too busy",
}


def machine_problem(errors: Sequence[str], root: Path) -> str | None:
    """Why a build failed, if the cause is this machine and not the team's code."""
    error = errors[0]
    missing = MISSING_HEADER.search(error)
    header = (missing[1] or missing[2]) if missing else ""
    if NVIDIA_HEADER.fullmatch(header):
        return f"this machine's CUDA toolkit lacks {header}"
    # A library's header has a folder in its name, and that folder is none of the repository's.
    top, in_folder, _ = header.lstrip("./").partition("/")
    if in_folder and not top.startswith("kernels") and not (root / top).exists():
        if header.startswith(("../", "/")) and "cutlass/" in header:
            return f"this machine lacks {header}"
        if absent := absent_folders(root):
            return f"this machine lacks {listed(absent)}, where the Makefile looks for headers"
    return next((problem for pattern, problem in MACHINE_PROBLEMS.items() if re.search(pattern, error)), None)


def _lacks_only_kv_globals(made: Made) -> bool:
    return not made.ok and all("undefined reference" in e and KV_GLOBAL.search(e) for e in made.errors)


def owners(target: Target, workspace: Workspace, assignment: Assignment) -> list[str] | None:
    """The folders that a program is the test of, present or not. None if it is for every folder."""

    def with_technique(technique: str) -> list[str]:
        return [name for name, overlay in assignment.overlays.items() if overlay.technique == technique]

    if Path(target.name).name in MODEL_TESTS:
        return None
    tops = sorted({file.partition("/")[0] for file in target.included})
    found = [top.removeprefix("kernels_") for top in tops if top.startswith("kernels_")]
    if "local_attention_forward_gpu" in target.text:
        found += with_technique(WINDOWED)
    if KV_GLOBAL.search(target.text) and re.search("kv|cache", target.name, re.IGNORECASE):
        found += with_technique(KV_CACHE)
    absent = {file for file in target.included if not (workspace.root / file).exists()}
    found += [name for name in workspace.overlays if absent.intersection(workspace.overlay_files(name))]
    return list(dict.fromkeys(found)) or None


@dataclass
class ProgramBuilds:
    workspace: Workspace
    assignment: Assignment
    targets: Sequence[Target]
    made: dict[str, dict[str, Made]] = field(default_factory=dict)  # by folder, then by target

    def run(self, folders: Sequence[str], make: Make, snapshot: Snapshot, scratch: Path, say: Say) -> None:
        """Folders are built side by side. One folder's targets take turns, since they may share objects."""
        owned = {target.name: owners(target, self.workspace, self.assignment) for target in self.targets}
        plan = {folder: [name for name in owned if folder in (owned[name] or [folder])] for folder in folders}
        total, finished = sum(map(len, plan.values())), []

        def build(folder: str) -> None:
            tree = snapshot.lay_out(scratch / folder / "tree")
            try:
                origins = {} if folder == BASELINE else merge(tree, folder)
            except OSError as error:  # such as a file that has the name of a folder in kernels/
                if failed_write(error):
                    raise
                problem = f"the folder can't be copied over kernels/: {error.strerror}"
                self.made[folder] = dict.fromkeys(plan[folder], Made((problem,)))
                return
            remove_outputs(tree, list(owned))
            for name in plan[folder]:
                began = time.monotonic()
                made = make.build(tree, name, scratch / folder / "make.log", origins)
                self.made[folder][name] = made
                finished.append(made)
                ending = f"{'built' if made.ok else 'not built'}, {time.monotonic() - began:.0f} s"
                say(f"  [{len(finished)}/{total}] {folder}: make {name}: {ending}")
            shutil.rmtree(scratch / folder, ignore_errors=True)

        self.made = {folder: {} for folder in folders}
        side_by_side([partial(build, folder) for folder in folders], min(8, usable_cores()))

    def builds_the_model(self, folder: str) -> bool:
        built = {name for name, made in self.made.get(folder, {}).items() if made.ok}
        return any(target.name in built and "gpt2.cuh" in target.included for target in self.targets)

    def _needs_an_overlay(self, name: str) -> list[str]:
        """The folders with which a program builds, if it calls something that only they have."""
        root = self.made[BASELINE]
        if name not in root or root[name].ok or name in MODEL_TESTS or not self.builds_the_model(BASELINE):
            return []
        if any(re.match(r"kernels/|gpt2\.cuh", error) for error in root[name].errors):
            return []
        return [folder for folder, made in self.made.items() if name in made and made[name].ok]

    def _is_excused(self, folder: str, name: str) -> bool:
        """It fails just as it does with kernels/ alone, and is some other folder's program."""
        return bool(self._needs_an_overlay(name)) and (
            set(self.made[folder][name].errors) <= set(self.made[BASELINE][name].errors)
        )

    def makefile_rows(self, subject: str) -> Iterator[CheckRow]:
        for target in self.targets:
            if folders := self._needs_an_overlay(target.name):
                message = f"{target.name} builds only with {listed(folders)}, so it fails no other folder"
                yield CheckRow(subject, "targets", "warning", message)
            elif not any(target.name in made for made in self.made.values()):
                needed = listed(owners(target, self.workspace, self.assignment) or [], "or")
                message = f"{target.name} was not built: it is the test of {needed}, which has no code here"
                yield CheckRow(subject, "targets", "warning", message)

    def rows(self, folder: str) -> Iterator[CheckRow]:
        results = self.made[folder]
        built = [name for name, made in results.items() if made.ok]
        # The course's cache test defines the globals, and its other programs are not built with the cache.
        overlay = self.assignment.overlays.get(folder)
        is_cache = overlay is not None and overlay.technique == KV_CACHE
        unlinked = [name for name, made in results.items() if is_cache and _lacks_only_kv_globals(made)]
        failures: dict[Made, list[str]] = {}
        for name, made in results.items():
            if not made.ok and name not in unlinked and not self._is_excused(folder, name):
                failures.setdefault(made, []).append(name)

        for made, names in failures.items():
            errors = "; ".join(brief(error, 200) for error in made.errors[:2])
            if problem := machine_problem(made.errors, self.workspace.root):
                yield CheckRow(folder, "make", "unchecked", f"make {' '.join(names)}: {problem} ({errors})")
            else:
                cause = "it does not define the KV cache's globals: " * _lacks_only_kv_globals(made)
                yield CheckRow(folder, "make", "failure", f"make {' '.join(names)} fails: {cause}{errors}")
        if failures:
            return
        if built:
            note = f"; as in the course, {listed(unlinked)} can't link without the cache's five globals"
            yield CheckRow(folder, "make", "pass", f"make builds {listed(built)}{note * bool(unlinked)}")
        elif unlinked:
            message = (
                "it compiles, but no program defines the cache's five globals; add the course's cache test"
            )
            yield CheckRow(folder, "make", "warning", message)
        else:
            yield CheckRow(
                folder, "make", "unchecked", "the Makefile has no program to build with this folder"
            )
