"""The warnings about a handle, an allocation or a synchronize inside an op."""

import pytest
from team_workspaces import build_variants, open_workspace, ours

from gpt2_prof.rules.judge import judge
from gpt2_prof.workspace.assignment import load_assignment

pytestmark = pytest.mark.nvcc
WASTEFUL = """cublasHandle_t own; cublasCheck(cublasCreate(&own));
    for (int b = 0; b < B; b++) cudaCheck(cudaStreamSynchronize(0));
    static float* kept; if (!kept) cudaCheck(cudaMalloc(&kept, 4));
#ifdef NEVER_DEFINED
    cudaMallocManaged(&kept, 4);
#endif
    """


def insert(source, target, before, code):
    """Returns the line on which the code starts."""
    head, tail = source.read_text().split(before)
    target.parent.mkdir(exist_ok=True)
    target.write_text(head + code + before + tail)
    return head.count("\n") + 1


def test_each_variant_is_told_of_its_own_repeated_calls(tmp_path):
    root = ours(tmp_path / "team")
    gelu, matmul = root / "kernels" / "gelu.cuh", root / "kernels" / "matmul.cuh"
    waits = insert(gelu, gelu, "gelu_forward_kernel<<<", "cudaDeviceSynchronize();\n")
    first = insert(matmul, root / "kernels_op_1" / "matmul.cuh", "matmul_forward_kernel<<<", WASTEFUL)
    project, workspace = open_workspace(root)
    builds = build_variants(root, ["baseline", "op_1"])

    def warned(variant):
        assert builds[variant].ok, builds[variant].errors
        results = judge(builds[variant], builds["baseline"], workspace, load_assignment(project))
        return dict(r.message.split(": ") for r in results if (r.rule, r.level) == ("host-calls", "warning"))

    assert list(warned("baseline")) == [f"cudaDeviceSynchronize at kernels/gelu.cuh:{waits}"]
    (handle, remedy), (synchronize, _) = warned("op_1").items()
    assert handle == f"cublasCreate at kernels_op_1/matmul.cuh:{first}" and "cublas_handle" in remedy
    assert synchronize == f"cudaStreamSynchronize at kernels_op_1/matmul.cuh:{first + 1} (in a loop)"
    results = judge(builds["baseline"], builds["baseline"], workspace, load_assignment(project))
    assert [place for result in results for place in result.places] == [("kernels/gelu.cuh", waits)]
