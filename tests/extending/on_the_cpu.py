"""Uses the examples of docs/development.md, in a package that has them. It prints what it saw as JSON."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from analysis import made_up_runs as runs
from stand_in import TINY

from gpt2_prof.core import Shape
from gpt2_prof.measure.engine.jobs import VerifyJob
from gpt2_prof.measure.verify.cases import plan_cases
from gpt2_prof.measure.verify.worker import Verifier
from gpt2_prof.ops import OPS
from gpt2_prof.report.blocks import Paragraph
from gpt2_prof.report.charts.style import Palette
from gpt2_prof.report.notes.team_notes import Notes
from gpt2_prof.report.sections.narrator import Narrator
from gpt2_prof.report.sections.optimizations import optimizations
from gpt2_prof.runs.manifest import Settings
from gpt2_prof.toolchain.shim import entry_point
from gpt2_prof.workloads.weights import random_checkpoint
from gpt2_prof.workspace.assignment import Overlay

FUSED_IN_CPP = """
#include <cstdlib>
extern "C" void gpt2prof_matmul(float*, float*, float*, float*, int, int, int, int);
extern "C" void gpt2prof_gelu(float*, float*, int);
void fc_gelu_forward(float* out, float* inp, float* weight, float* bias, int M, int C) {
    gpt2prof_matmul(out, inp, weight, bias, 1, M, C, 4 * C);
    if (!getenv("FORGET_GELU")) gpt2prof_gelu(out, out, M * 4 * C);
}
"""


def verified(stand_in):
    """The stand-in, with the entry point that is generated for the new op."""
    Path("fused.cpp").write_text(f'{FUSED_IN_CPP}\nextern "C" {entry_point(OPS["fc_gelu"])}')
    subprocess.run(["c++", "-shared", "-fPIC", "fused.cpp", stand_in, "-o", "model.so"], check=True)
    settings = Settings(model=TINY, workloads={"singles": [Shape(2, 3)]})
    cases = [case for case in plan_cases(settings, ["fc_gelu"]) if case.op in ("fc_gelu", "singles")]
    files = {"library": Path("model.so").resolve(), "checkpoint": random_checkpoint(TINY)}
    job = VerifyJob(**files, precision="fp32", cases=cases, device="cpu")
    right = sorted({(check.op, check.passed) for check in Verifier(job).checks()})
    os.environ["FORGET_GELU"] = "1"
    wrong = sorted({(check.op, check.passed) for check in Verifier(job).checks()})
    return {"right": right, "wrong": wrong, "without it": sorted({case.op for case in plan_cases(settings)})}


def reported():
    layer = tuple("fc_gelu" if site == "fc" else site for site in runs.LAYER if site != "gelu")
    results = runs.made_up({"baseline": runs.TILED, "op_1": replace(runs.TILED, layer=layer)}, [runs.LARGE])
    runs.ASSIGNMENT.overlays["op_1"] = Overlay(title="fusion", technique="fusion", applies_to=["fc_gelu"])
    narrator = Narrator(results, runs.ASSIGNMENT, Notes(), Palette.of(results.variants), example=None)
    before, after = (results.profiles[name, runs.LARGE] for name in results.variants)
    return {
        "text": " ".join(block.text for block in optimizations(narrator) if isinstance(block, Paragraph)),
        "replaced ms": before.ms_of(["fc", "gelu"]),
        "fused ms": after.parts["fc_gelu"].ms,
    }


if __name__ == "__main__":
    print(json.dumps(verified(sys.argv[1]) | reported()))
