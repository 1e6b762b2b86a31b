"""The recorded first attempt, rewritten as if a T4 had measured it."""

import json
import re
import shutil

import pytest
from pypdf import PdfReader

from gpt2_prof.runs.folder import FIRST_ATTEMPT, RunFolder
from gpt2_prof.runs.manifest import Step


@pytest.mark.slow
def test_only_the_glossary_speaks_of_tf32(tmp_path, gpt2prof):
    """Its TF32 peers stay, as a run of an earlier release has them."""
    run = RunFolder(shutil.copytree(RunFolder.example(FIRST_ATTEMPT).path, tmp_path / "run"))
    manifest, peers = run.load(), json.loads(run.peers.read_text())
    manifest.gpu.name, manifest.gpu.compute_capability, manifest.settings.arch = "Tesla T4", "7.5", "sm_75"
    unbuilt = manifest.record("req_1")
    unbuilt.steps = {"build": Step(state="failed", detail="needs sm_80", needed_arch="sm_80")}
    unbuilt.kernels, unbuilt.precision = {}, None
    shutil.rmtree(run.results("req_1"))
    run.save(manifest)
    peers["ceilings"] = {name: peers["ceilings"][name] for name in ("dram_bytes_per_s", "fp32_flops_per_s")}
    run.peers.write_text(json.dumps(peers))

    assert gpt2prof("report", run.path, "--team", "T").returncode == 0
    (pdf,) = tmp_path.glob("report/*.pdf")
    text = " ".join(" ".join(page.extract_text() for page in PdfReader(pdf).pages).split())
    assert "needs sm_80" in text and "PyTorch FP32" in text
    assert re.findall(r".{0,60}(?:TF32|mma\.sync).{0,60}", re.sub(r"TF32, FP16.*?range", "", text)) == []
