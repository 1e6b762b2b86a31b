"""Building for, and measuring on, a GPU from before Ampere."""

from contextlib import nullcontext

import pytest
import torch

from gpt2_prof.core import Peer
from gpt2_prof.measure.engine.jobs import PeersJob
from gpt2_prof.measure.timing import peers_worker
from gpt2_prof.runs.timings import Scenario
from gpt2_prof.toolchain.targets import for_torch, newer_gpu_needed

FRAGMENT = "nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 16, 16, {}, nvcuda::wmma::row_major> f;"
FOR_AMPERE = {
    "copy": 'asm volatile("cp.async.commit_group;");',
    "tf32": FRAGMENT.format("8, nvcuda::wmma::precision::tf32"),
    "bf16": FRAGMENT.format("16, __nv_bfloat16"),
    "redux": "*out = __reduce_add_sync(~0u, threadIdx.x);",
}


@pytest.mark.nvcc
@pytest.mark.parametrize("name", FOR_AMPERE)
def test_code_for_ampere_gets_one_line(gpt2prof, workspace, name):
    (overlay := workspace / "kernels_new").mkdir()
    kernel = f"#include <mma.h>\n__global__ void newer(int* out) {{ {FOR_AMPERE[name]} }}\n"
    (overlay / "gelu.cuh").write_text(kernel + (workspace / "kernels/gelu.cuh").read_text())
    done = gpt2prof("build", "new", "--arch", "sm_75", cwd=workspace)
    _, cause = done.stdout.splitlines()
    assert done.returncode == 1 and "needs sm_80" in cause


@pytest.mark.parametrize(
    ("log", "arch", "need"),
    [
        ("error   : Feature '.tf32' requires .target sm_80 or higher", 75, "needs sm_80 for .tf32"),
        ("Feature 'a' requires .target sm_80\nFeature 'b' requires .target sm_90", 75, "needs sm_90 for b"),
        ("error   : Instruction 'wgmma.fence' not supported on .target 'sm_86'", 86, "needs sm_90"),
        ("error: expected a ;\n  fragment<matrix_a, 16, 16, 8, precision::tf32> a", 86, None),
        ('error: identifier "x" is undefined', 75, None),
    ],
)
def test_other_errors_are_left_as_they_are(log, arch, need):
    found = newer_gpu_needed(log, [f"-gencode=arch=compute_{arch},code=sm_{arch}"])
    assert found.message.startswith(need) if need else found is None


def test_torch_is_given_our_own_target():
    targets = [for_torch(arch)["TORCH_CUDA_ARCH_LIST"] for arch in ("sm_75", "sm_90a", "sm_120")]
    assert targets == ["7.5", "9.0a", "12.0"]


@pytest.mark.slow
@pytest.mark.parametrize("has_tf32", [False, True])
def test_pytorch_is_timed_in_tf32_only_where_that_has_a_ceiling(monkeypatch, tiny_checkpoint, has_tf32):
    on_cpu, posted = peers_worker.TorchGpt2.peer(tiny_checkpoint, "cpu"), []
    monkeypatch.setattr(peers_worker.TorchGpt2, "peer", lambda *_: on_cpu)
    monkeypatch.setattr(
        peers_worker, "measure_ceilings", lambda _: {"tf32_flops_per_s": 1} if has_tf32 else {}
    )
    monkeypatch.setattr(peers_worker, "replayed", lambda call: call)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(peers_worker.os, "environ", {})
    job = PeersJob(ceilings_library="unused", checkpoint=tiny_checkpoint, scenarios=[Scenario(shape="1x4")])
    peers_worker.measure_peers(job, type("Channel", (), {"post": posted.append, "gpu_alone": nullcontext}))
    assert {one.peer for one in posted[0].timings} == {Peer.TORCH_FP32, *[Peer.TORCH_TF32] * has_tf32}
