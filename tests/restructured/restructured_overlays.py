"""examples/first_attempt, with overlays that restructure its gpt2.cuh in the ways that teams do."""

import re
import tarfile

from team_workspaces import REPOSITORY, TESTS, copy

from gpt2_prof.core import ModelConfig
from gpt2_prof.runs.folder import RunFolder

EXAMPLE = REPOSITORY / "examples" / "first_attempt"
MODEL = ModelConfig(vocab=1100, layers=3, heads=4, channels=256, padded_vocab=1152)
UNCALLABLE = {
    "fused": [],
    "dropped": ["gelu"],
    "flag": ["matmul"],
    "stream": ["residual"],
    "graph": ["residual"],
}
# Each variant's parts, and their calls in a pass.
SPLIT = dict.fromkeys(("qk", "softmax", "pv", "layout"), 3)
ALWAYS = {"encoder": 1, "qkv": 3, "logits": 1, "layernorm": 7}
AROUND_FC = ALWAYS | {"attproj": 3, "fcproj": 3, "residual": 6}
PARTS_OF = {
    "req_4": AROUND_FC | {"fc": 3, "gelu": 3, "attention": 3},
    "fused": AROUND_FC | SPLIT | {"fc+gelu": 3, "residual+layernorm": 3, "residual": 3, "layernorm": 4},
    "dropped": AROUND_FC | SPLIT | {"fc+gelu": 3},
    "flag": ALWAYS | SPLIT | {"attproj+residual": 3, "fc+gelu": 3, "fcproj+residual": 3},
    "stream": AROUND_FC | SPLIT | {"fc": 3, "gelu": 3},
    "graph": AROUND_FC | SPLIT | {"fc+gelu": 3},
}

FC_THEN_GELU = r"matmul_forward\(a\.fch, (.*)\n.*gelu_forward.*"
GELU = "0.5f * sum * (1.0f + tanhf(0.7978845608f * (sum + 0.044715f * sum * sum * sum)))"
ADD_AND_NORM = """
__global__ void skip_kernel(float* sum, float* out, const float* a, const float* b, const float* weight,
                            const float* bias, int N, int C) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= N) return;
    float mean = 0.0f, var = 0.0f;
    for (int i = row * C; i < (row + 1) * C; i++) mean += sum[i] = a[i] + b[i];
    mean /= C;
    for (int i = row * C; i < (row + 1) * C; i++) var += (sum[i] - mean) * (sum[i] - mean);
    float scale = rsqrtf(var / C + 1e-5f);
    for (int i = 0; i < C; i++) out[row * C + i] = (sum[row * C + i] - mean) * scale * weight[i] + bias[i];
}

struct GPT2 {"""
CAPTURE = """if (model->graph == NULL) {
    cudaCheck(cudaStreamBeginCapture(own_stream(), cudaStreamCaptureModeGlobal));
    encoder_forward"""
REPLAY = r"""\g<0>
    cudaGraph_t graph;
    cudaCheck(cudaStreamEndCapture(own_stream(), &graph));
    cudaCheck(cudaGraphInstantiate(&model->graph, graph));
    cudaCheck(cudaGraphDestroy(graph));
    }
    cudaCheck(cudaGraphLaunch(model->graph, own_stream()));"""
OWN_STREAM = """#pragma once

inline cudaStream_t own_stream() {
    static cudaStream_t stream = NULL;
    if (stream == NULL) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}
"""


def edited(text, *edits):
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    return text


def _plain(name):
    return (EXAMPLE / ("" if name == "gpt2.cuh" else "kernels") / name).read_text()


def _with_matmul_gelu(model, matmul):
    """A function of the team's own, in a header of its own."""
    return {
        "matmul_gelu.cuh": edited(matmul, ("matmul_", "matmul_gelu_"), ("= sum;", f"= {GELU};")),
        "gpt2.cuh": edited(
            model,
            ('#include "kernels/matmul.cuh"', r'\g<0>\n#include "kernels/matmul_gelu.cuh"'),
            (FC_THEN_GELU, r"matmul_gelu_forward(a.gelu, \1"),
        ),
    }


def fused():
    """It also launches a kernel, whose name says nothing, straight from gpt2.cuh."""
    launch = (
        "skip_kernel<<<CEIL_DIV(B * T, 128), 128>>>"
        "(a.residual, a.ln, x, a.projected, w.ln2w + l * C, w.ln2b + l * C, B * T, C);"
    )
    edits = (r"\nstruct GPT2 \{", ADD_AND_NORM), (r"residual_forward\(a\.residual.*\n.*", launch)
    return _with_matmul_gelu(edited(_plain("gpt2.cuh"), *edits), _plain("matmul.cuh"))


def dropped():
    """gelu.cuh is no longer included, and would clash with the header that has taken its place."""
    files = _with_matmul_gelu(_plain("gpt2.cuh"), _plain("matmul.cuh"))
    files["matmul_gelu.cuh"] += "\n__global__ void gelu_kernel(float* out, const float* inp, int N) {}\n"
    return files | {"gpt2.cuh": edited(files["gpt2.cuh"], ('#include "kernels/gelu.cuh"\n', ""))}


def flag():
    """matmul_forward has two more parameters, which put GELU or the residual add into its epilogue."""
    matmul = edited(
        _plain("matmul.cuh"),
        (r"int (K|OC)\)", r"int \1, bool activate, const float* skip)"),
        (r"OC, C\);", "OC, C, activate, skip);"),
        ("= sum;", f"= activate ? {GELU} : skip ? sum + skip[row * N + col] : sum;"),
    )
    model = edited(
        _plain("gpt2.cuh"),
        (r"(matmul_forward.*)\);", r"\1, false, NULL);"),
        (FC_THEN_GELU, lambda match: f"matmul_forward(a.gelu, {match[1].replace('false', 'true')}"),
        (r"\(a\.projected, (.*)NULL\);\n.*residual_forward\(([\w.]+), ([\w.]+),.*", r"(\2, \1\3);"),
    )
    return {"matmul.cuh": matmul, "gpt2.cuh": model}


def stream():
    """Every launch goes to a non-blocking stream, and residual_forward takes that as its first parameter."""
    headers = (path.name for path in (EXAMPLE / "kernels").iterdir() if "<<<" in path.read_text())
    include = "#pragma once", '#pragma once\n#include "stream.cuh"'
    files = {name: edited(_plain(name), (">>>", ", 0, own_stream()>>>"), include) for name in headers}
    files["residual.cuh"] = edited(
        files["residual.cuh"],
        (r"_forward\(", "_forward(cudaStream_t stream, "),
        (r"own_stream\(\)", "stream"),
    )
    files["gpt2.cuh"] = edited(
        _plain("gpt2.cuh"),
        (r"residual_forward\(", "residual_forward(own_stream(), "),
        (r"cudaMemcpy\((model->tokens.*)\)\);", r"cudaMemcpyAsync(\1, own_stream()));"),
        ("return total;", "cudaCheck(cudaDeviceSynchronize());\n    return total;"),
    )
    return files | {"stream.cuh": OWN_STREAM}


def graph():
    """The first pass is captured, with one fused function in it, and every pass replays that graph."""
    files = stream()
    model = edited(
        files["gpt2.cuh"],
        (r"int\* tokens;", "int* tokens;\n    cudaGraphExec_t graph;"),
        ("model->tokens = NULL;", "model->tokens = NULL;\n    model->graph = NULL;"),
        ("encoder_forward", CAPTURE),
        (r"matmul_forward\(a\.output.*", REPLAY),
    )
    return files | _with_matmul_gelu(model, files["matmul.cuh"])


def restructured(root):
    copy(EXAMPLE, root)
    for overlay in (fused, dropped, flag, stream, graph):
        (folder := root / f"kernels_{overlay.__name__}").mkdir()
        for name, text in overlay().items():
            (folder / name).write_text(text)
    return root


def recorded(folder, name="forward"):
    """A packed run of these overlays on an H100, at three layers; `generation` is one of req_6+fused.

    Several variants were traced at once, so the kernel times of fused, stream and dropped are too long. The
    padded vocabulary is as wide as fc, so a matmul's range does not tell the logits from fc.
    """
    with tarfile.open(TESTS / "restructured" / "h100_runs.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return RunFolder(folder / name)
