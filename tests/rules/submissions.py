"""Repositories for `check --submission`, and reading its table.

Compiling is slow, so most programs here are a line of C++, and most folders hold one and the same change.
"""

import re

from team_workspaces import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "first_attempt"
MAKEFILE = "test_gpt2: test_gpt2.cu\n\tg++ -x c++ -o $@ test_gpt2.cu\n"
PDF = (REPOSITORY / "reports" / "gpt2prof_M2_Profiling_Report.pdf").read_bytes()
REQUIRED = ("req_4", "req_5", "req_6")
ROW = re.compile(r"(\S+) +(\S+) +(pass|warning|failure|unchecked) +(.*)")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def add_folders(root, *names):
    """Each changes GELU's kernel. The settings give it a technique that has no rule to break."""
    gelu = (EXAMPLE / "kernels" / "gelu.cuh").read_text()
    assert "0.5f" in gelu
    for name in names:
        write(root, {f"kernels_{name}/gelu.cuh": gelu.replace("0.5f", "0.50001f")})
        with (root / "gpt2prof.toml").open("a") as settings:
            settings.write(f'[overlays.{name}]\ntechnique = "other"\nagainst = "baseline"\n')


def rows_of(printed):
    rows = []
    for line in printed.splitlines():
        if row := ROW.fullmatch(line.rstrip()):
            rows.append(list(row.groups()))
        elif rows and line.startswith(" "):
            rows[-1][-1] += f" {line.strip()}"
    return rows


def said(done, subject, rule, level):
    return " ".join(row[3] for row in done.rows if row[:3] == [subject, rule, level])


def failed(done):
    return {row[0] for row in done.rows if row[2] == "failure"}


def contents(folder):
    """With each file's mode and date."""
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }
