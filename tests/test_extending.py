"""A diagnosis, an op, a workload and a technique take one file each, as docs/development.md shows."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from team_workspaces import REPOSITORY, TESTS, ours

from gpt2_prof.core.units import duration

pytestmark = pytest.mark.slow

EXAMPLES = re.findall(
    r"```python\n# gpt2_prof/([\w/]+)/(\w+)\.py\n(.*?)```",
    (REPOSITORY / "docs/development.md").read_text(),
    re.S,
)
ASSIGNMENT = """
milestone = "M3"
[overlays.op_1]
title = "fusion"
technique = "fusion"
applies_to = ["fc_gelu"]
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with a copy of the package that has the examples."""
    root = tmp_path_factory.mktemp("extended")
    shutil.copytree(REPOSITORY / "gpt2_prof", root / "gpt2_prof")
    assert [package for package, _, _ in EXAMPLES] == ["diagnoses/speed", "ops", "workloads", "techniques"]
    for package, name, code in EXAMPLES:
        (root / "gpt2_prof" / package / f"{name}.py").write_text(code)
        if package != "diagnoses/speed":
            listing = root / "gpt2_prof" / package / "__init__.py"
            listing.write_text(listing.read_text().replace("MODULES = (", f'MODULES = ("{name}", '))
    path = os.pathsep.join([str(root), str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])

    def run(*arguments, cwd=root):
        command, env = [sys.executable, "-P", *map(str, arguments)], os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def seen(python, cpu_library):
    return json.loads(python(TESTS / "extending" / "on_the_cpu.py", cpu_library))


@pytest.fixture
def team(tmp_path):
    """A workspace whose op_1 has the fused op, and a model that calls it."""
    root = ours(tmp_path, TESTS / "extending")
    model = (root / "gpt2.cuh").read_text().replace('gelu.cuh"', 'gelu.cuh"\n#include "kernels/fc_gelu.cuh"')
    call = "fc_gelu_forward(a.fch_gelu, a.ln2, p.fcw + 4 * matrices, p.fcb + 4 * vectors, B * T, C);"
    (root / "kernels_op_1" / "gpt2.cuh").write_text(re.sub(r"matmul_forward\(a.fch,.*\n.*", call, model))
    (root / "assignment.toml").write_text(ASSIGNMENT)
    (root / "gpt2prof.toml").write_text('assignment = "assignment.toml"')
    return root


def test_the_diagnosis_reaches_the_advice_the_comparison_and_the_page(python, tmp_path):
    run = shutil.copytree(REPOSITORY / "reports/first_attempt/run", tmp_path / "run")
    advice = json.loads(python("-m", "gpt2_prof", "advise", run, "--json", cwd=tmp_path))
    found = next(entry for entry in advice if entry["problem"].startswith("Waiting for tiles"))
    assert (found["variant"], found["file"]) == ("req_0", "kernels_req_0/matmul.cuh")
    assert found["line"] and found["ms"] > 0 and found["fix"].startswith("Load the next tile")

    compared = python("-m", "gpt2_prof", "compare", "req_2", "req_0", "--run", run, cwd=tmp_path)
    assert "Waiting for tiles" in " ".join(compared.split())

    python("-m", "gpt2_prof", "report", run, "--team", "A", cwd=tmp_path)
    (page,) = tmp_path.rglob("*.html")
    assert "Waiting for tiles" in page.read_text()


def test_the_op_and_the_workload_are_verified(seen):
    assert seen["right"] == [["fc_gelu", True], ["singles", True]]
    assert seen["wrong"] == [["fc_gelu", False], ["singles", True]]


def test_an_optional_op_is_left_out_where_a_variant_lacks_it(seen):
    assert "gelu" in seen["without it"] and "fc_gelu" not in seen["without it"]


def test_the_technique_sets_the_fused_op_against_the_sum_of_those_it_replaces(seen):
    replaced, fused = duration(seen["replaced ms"]), duration(seen["fused ms"])
    assert replaced != fused
    assert f"Two kernels took {replaced} a pass, and the fused fc matmul takes {fused}" in seen["text"]


@pytest.mark.nvcc
def test_the_op_is_built_and_the_technique_judges_it(python, team):
    printed = python("-m", "gpt2_prof", "check", "op_1", "--arch", "sm_86", cwd=team)
    assert re.search(r"op_1 +fusion +pass .*fc_gelu_kernel: multiplies and applies an activation", printed)


@pytest.mark.gpu
@pytest.mark.nvcc
def test_they_are_measured_on_a_gpu(python, team):
    command = ["-m", "gpt2_prof", "bench", "op_1", "--op", "fc_gelu,singles", "--shape", "2x16", "--json"]
    rows = json.loads(python(*command, cwd=team))["rows"]
    assert [(row["op"], row["verified"]) for row in rows] == [("fc_gelu", True), ("singles", True)]
