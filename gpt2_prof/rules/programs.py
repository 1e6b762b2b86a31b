"""The course's programs, built by nvcc with each folder merged in, and whose fault a failure is."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpt2_prof.core import BASELINE
from gpt2_prof.core.containers import grouped
from gpt2_prof.core.words import brief, first_few, listed
from gpt2_prof.rules.checking import CheckRow, Outcome
from gpt2_prof.toolchain.course_build import BUILD_LIMIT_S, Attempt
from gpt2_prof.workspace.generation import CACHE_GLOBALS
from gpt2_prof.workspace.makefile import absent_folders

KV_CACHE, WINDOWED = "kv-cache", "windowed-attention"
GRADED = ("test_gpt2", "test_gpt2_kernels")
FOR_EVERY_FOLDER = (*GRADED, "output_verification_rand", "next_token_generation", "competition")
TEST_OF_TECHNIQUE = {WINDOWED: "local_attn_verify", KV_CACHE: "verify_kv_cache"}

MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file|cannot open source file \"([^\"]+)\"")
NVIDIA_HEADER = re.compile(
    r"(?:cu(?:blas|rand|dnn|sparse|solver|fft|da_profiler)|nv(?:tx|Tools|ml))\w*(?:/\w+)?\.h"
)
TOO_BUSY = "this machine is too small or too busy"
MACHINE_PROBLEMS = {
    r"cannot find -l(?:cu|nv)": "this machine's CUDA toolkit lacks a library",
    r"not found$|^make\S*: \S+: No such file": "this machine lacks a program or file that the Makefile names",
    r"No rule to make target '(?:/|\.\./|[^']*\.bin')": "this machine lacks a file that the Makefile names",
    r"Unsupported gpu architecture '\w+_\d+a?'|unsupported GNU version": "the compilers here don't suit it",
    r"No space left|quota exceeded": "the disk is full; point TMPDIR at another",
    r"\bKilled\b|signal 9": TOO_BUSY,
}


def machine_problem(errors: Sequence[str], root: Path) -> str | None:
    """Why a build failed, if the cause is this machine and not the team's code."""
    error = errors[0] if errors else ""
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


def evidence(attempt: Attempt) -> str:
    return "; ".join(brief(error, 200) for error in attempt.errors[:2]) or "it prints no reason"


def failure_row(folder: str, rule: str, what: str, attempt: Attempt, root: Path) -> CheckRow:
    status = attempt.ending.status
    if status is None:
        return CheckRow(folder, rule, "unchecked", f"{what} did not finish in {BUILD_LIMIT_S // 60} minutes")
    if status < 0:
        return CheckRow(folder, rule, "unchecked", f"{what} was killed; it may have run out of memory")
    if problem := machine_problem(attempt.errors, root):
        return CheckRow(folder, rule, "unchecked", f"{what}: {problem} ({evidence(attempt)})")
    return CheckRow(folder, rule, "failure", f"{what} fails: {evidence(attempt)}")


def programs_for(technique: str, root: Path) -> list[str]:
    """Return the course's programs that the repository has, the technique's own test first."""
    own = [TEST_OF_TECHNIQUE[technique]] if technique in TEST_OF_TECHNIQUE else []
    return [name for name in (*own, *FOR_EVERY_FOLDER) if (root / f"{name}.cu").is_file()]


def absent_program_rows(root: Path) -> Iterator[CheckRow]:
    """Report the graded programs that are missing.

    Without the first, nothing shows that the model builds as the course builds it.
    """
    levels: tuple[Outcome, ...] = ("unchecked", "warning")
    for program, level in zip(GRADED, levels, strict=True):
        if not (root / f"{program}.cu").is_file():
            message = f"the course's {program}.cu is not here, so it was built with no folder; restore it"
            yield CheckRow(BASELINE, "compile", level, message)


def _lacks_only_kv_globals(attempt: Attempt) -> bool:
    undefined = (
        "undefined reference" in error and CACHE_GLOBALS & set(re.findall(r"\w+", error))
        for error in attempt.errors
    )
    return bool(attempt.errors) and all(undefined)


class MergedBuild(NamedTuple):
    """The course's programs with one folder merged in."""

    rows: list[CheckRow]
    files: frozenset[str] = frozenset()  # those of the repository that nvcc read, by the team's own paths
    built: Sequence[str] = ()  # the programs that nvcc linked; none if any of them failed
    failed: Sequence[str] = ()


def _failure_rows(folder: str, failed: Mapping[str, Attempt], root: Path) -> Iterator[CheckRow]:
    """Yield one row for all the programs that have the same errors."""
    for programs in grouped(failed, lambda program: failed[program].errors).values():
        attempt = failed[programs[0]]
        row = failure_row(folder, "compile", f"nvcc on {listed(programs)}", attempt, root)
        if _lacks_only_kv_globals(attempt):
            row = row._replace(message=f"{row.message}; only the KV cache's own test defines its globals")
        yield row


def judge_programs(
    folder: str, technique: str, attempts: Mapping[str, Attempt], unmerged: Collection[str], root: Path
) -> MergedBuild:
    """Judge the attempts, which are by program.

    `unmerged` are the files that the compiler read from the repository itself, and not from the merged copy.
    """
    built = [program for program, attempt in attempts.items() if attempt.built]
    # The course's cache test defines the five globals, and its other programs need only compile.
    unlinked = [
        program
        for program, attempt in attempts.items()
        if technique == KV_CACHE and program in FOR_EVERY_FOLDER and _lacks_only_kv_globals(attempt)
    ]
    failed = {program: attempts[program] for program in attempts if program not in (*built, *unlinked)}
    rows = list(_failure_rows(folder, failed, root))
    if unmerged:
        message = (
            f"an #include reaches {first_few(sorted(unmerged))} by a path that leads outside the "
            "repository, and the grader's copy lies elsewhere; make the path relative"
        )
        rows.append(CheckRow(folder, "compile", "failure", message))
    elif attempts and not failed:
        if built:
            message = f"nvcc builds {listed(built)}"
            if unlinked:
                message += f"; as in the course, {listed(unlinked)} can't link without the cache's globals"
            rows.append(CheckRow(folder, "compile", "pass", message))
        if (test := TEST_OF_TECHNIQUE.get(technique)) and test not in attempts:
            message = f"the course's test of this folder, {test}.cu, is not here, so it was not built"
            rows.append(CheckRow(folder, "compile", "warning", message))
    return MergedBuild(rows, built=() if failed else built, failed=list(failed))
